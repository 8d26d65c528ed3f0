# @package _global_
# Long enough to overfit Imagenette, so that the regularisers have something to prevent.
defaults:
  - override /model: tiny
  - override /recipe: short

model: {image_size: 76, crop_size: 67}
recipe: {colour_divisor: 1.0}  # or taking the colour noise away would also scale the input
train: {epochs: 50}
