# @package _global_
# The authors' quick CIFAR-10 net, with any data: minutes on a CPU. They report 26% test error.
defaults:
  - override /model: cifar_quick
  - override /recipe: cifar_quick

train:
  epochs: ${recipe.epochs}
