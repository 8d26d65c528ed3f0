# What is usual today. model.batch_norm=true is the net's share of it.
defaults: [short, _self_]

name: modern
optimizer: adamw
lr: 0.001
bias_lr: null
weight_decay: 0.05
schedule: cosine
warmup: true
label_smoothing: 0.1
mixup: 0.2
colour_divisor: 1.0
