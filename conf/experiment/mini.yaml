# @package _global_
# The whole recipe on mini-ImageNet's class folders, at data.root: about 45 minutes on one core.
defaults:
  - override /model: small
  - override /data: folder

eval:
  views: 10
