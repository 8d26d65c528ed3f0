# @package _global_
# A small net on a tiny subset of real photographs: under a minute on a CPU. Add data.root=FOLDER,
# for any copy of ImageNet or any class folders, or add data=imagenette.
defaults:
  - override /model: tiny
  - override /recipe: short
  - override /data: folder

data: {max_classes: 10, train_per_class: 100, val_per_class: 50, holdout: null}
model:
  image_size: 76
  crop_size: 67
  widths: {conv5: 192}  # its maps are pooled to one value each, which is all that fc6 reads
recipe: {lr: 0.003, bias_lr: null, warmup: true, colour_divisor: 1.0}
train: {epochs: 50, batch_size: 32}
eval: {views: 10}
