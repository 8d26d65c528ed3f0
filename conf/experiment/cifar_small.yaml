# @package _global_
# The quick CIFAR-10 net with half the filters and a wide fc4, on few images, so that it overfits.
defaults:
  - override /model: cifar_quick
  - override /recipe: cifar_quick

model:
  layers:
    conv1: {width: 16}
    conv2: {width: 16}
    conv3: {width: 32}
    fc4: {width: 512}
  dropout: 0.5
recipe: {lr: 0.004, bias_lr: 0.008, weight_decay: 0.0005, decay_multipliers: null}
data: {train_per_class: 300, val_per_class: 200}
train: {epochs: 40}
