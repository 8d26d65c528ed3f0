# @package _global_
# Section 3.3's four-layer net with the LRN, with any data. The paper has 11% on CIFAR-10.
defaults:
  - override /model: cifar_local
  - override /recipe: cifar_local

model: {normalisation: true}
recipe: {epochs: 470, lr_drops: [450, 460]}
train:
  epochs: ${recipe.epochs}
eval: {views: 10}
