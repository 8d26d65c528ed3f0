# @package _global_
# Seconds on a CPU, with no download. The low rate lets every seed settle at the same error.
defaults:
  - override /model: tiny
  - override /recipe: short
  - override /data: blended

model: {image_size: 76, crop_size: 67}
recipe: {lr: 0.003}
train: {epochs: 6, batch_size: 64}
