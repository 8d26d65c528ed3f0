# @package _global_
# Section 3.3's four-layer net with the LRN, with any data. The paper has 11% on CIFAR-10.
defaults:
  - override /model: cifar_local_lrn
  - override /recipe: cifar_local_lrn

train:
  epochs: ${recipe.epochs}
eval: {views: 10}
