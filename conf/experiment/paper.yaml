# @package _global_
# The network and the recipe as the paper prints them, with any data.
defaults:
  - override /model: paper
  - override /recipe: paper
