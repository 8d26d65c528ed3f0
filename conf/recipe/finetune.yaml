# For a trained net and few images: the last layer learns quickly, and those below it slowly.
defaults: [short, _self_]

name: finetune
lr: 0.002
bias_lr: null
lower_layers_rate: 0.25
colour_divisor: 1.0
