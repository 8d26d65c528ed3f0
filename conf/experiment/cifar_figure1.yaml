# @package _global_
# The paper's figure 1: the four-layer net with no regularisation, at a constant learning rate.
defaults:
  - override /model: cifar_local
  - override /recipe: cifar_local

recipe: {weight_decay: 0.0, crops: false, mirrors: false, lr_drops: []}
train:
  epochs: ${recipe.epochs}
