# @package _global_
# Generated patterns, which need no download.
defaults: [folder@_global_.data, _self_]

data:
  name: synthetic
  classes: 10
  train_per_class: 128
  val_per_class: 32

train:
  epochs: 5
