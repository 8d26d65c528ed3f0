# The authors' recipe for model=cifar_local without the LRN.
defaults: [cifar_quick, _self_]

name: cifar_local
decay_multipliers: [0, 0, 1, 1, 1]
crops: true
mirrors: true
epochs: 160
lr_drops: [140, 150]
