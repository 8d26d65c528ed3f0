# @package _global_
# Generated patterns, which need no download.
defaults: [folder@_global_.data, _self_]

data:
  name: synthetic
  classes: null  # null is 10
  drawn_per_class: [128, 32]  # to train and validate, where train_per_class or val_per_class is null
  blend: 0.0  # mixes a second class into each image, at a random share up to this
  repeats: 1  # of each training image in an epoch; long epochs from few images, for timing

train:
  epochs: ${oc.decode:'5'}  # not a plain 5, so that fit can tell it from one that you chose
