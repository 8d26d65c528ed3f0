# Section 5 of the paper.
defaults: [original, _self_]

name: paper
bias_lr: null
decay_biases: true
colour_divisor: 1.0

epochs: 90
lr_drops: []
colour_noise_off: null
conv1_slowed: null
conv1_frozen: null
plateau:
  drops: 3
