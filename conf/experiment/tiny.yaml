# @package _global_
# Minutes on a CPU, with any data.
defaults:
  - override /model: tiny
  - override /recipe: short

train:
  epochs: 10
