# For subsets: the original recipe with a single drop, at three quarters.
defaults: [original, _self_]

name: short
epochs: 20
warmup_epochs: 1
lr_drops: [15]
colour_noise_off: null
conv1_slowed: null
conv1_frozen: null
