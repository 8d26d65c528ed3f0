# @package _global_
# The whole recipe on mini-ImageNet's class folders, at data.root: over an hour on one core.
defaults:
  - override /model: small
  - override /data: folder

eval:
  views: 10
