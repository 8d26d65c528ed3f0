# For 84-pixel images. Their maps are down to 3×3 by conv3, so width above that costs little.
defaults: [tiny, _self_]

name: small
image_size: 84
crop_size: 75
widths: {conv1: 32, conv2: 96, conv3: 192, conv4: 192, conv5: 256}
