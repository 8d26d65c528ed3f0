# @package _global_
# Section 3.3's four-layer net without the LRN, with any data. The paper has 13% on CIFAR-10.
defaults:
  - override /model: cifar_local
  - override /recipe: cifar_local

train:
  epochs: ${recipe.epochs}
