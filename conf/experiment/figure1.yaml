# @package _global_
# The paper's figure 1: no regularisation of any kind, and a constant rate.
defaults:
  - override /model: tiny
  - override /recipe: short

model:
  image_size: 76
  crop_size: 67
  normalisation: false
  dropout: 0.0
  # Pixels on the 0–255 scale and biases of 1 would saturate tanh from the start.
  input_std: [64, 64, 64]
  init: {std: 0.04, upper_conv_std: "${.std}", bias: 0.0, scale_by_fan_in: false}
recipe:
  bias_lr: null
  weight_decay: 0.0
  crops: false
  mirrors: false
  colour_noise: 0.0
  lr_drops: []
train: {epochs: 40}
