# The original layers at a quarter of the width, on small images: for CPUs.
defaults: [original, _self_]

name: tiny
image_size: 112
crop_size: 99
widths: {conv1: 24, conv2: 64, conv3: 96, conv4: 96, conv5: 64, fc6: 1024, fc7: 1024}
init:
  scale_by_fan_in: true
