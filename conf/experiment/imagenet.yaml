# @package _global_
# The 2012 run. Its published errors are 40.66% top-1 and 18.21% top-5.
defaults:
  - override /model: original
  - override /recipe: original
  - override /data: imagenet

eval:
  views: 10
