# The authors' recipe for model=cifar_quick. Their file does not give its epochs.
defaults: [short, _self_]

name: cifar_quick
lr: 0.001
bias_lr: 0.002
weight_decay: 0.004
decay_multipliers: [1, 1, 1, 7.5, 7.5]  # 0.03 for the fc layers
crops: false
mirrors: false
colour_noise: 0.0
epochs: 10
lr_drops: [8]
