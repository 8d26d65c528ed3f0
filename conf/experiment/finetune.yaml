# @package _global_
# A trained net on a small folder of your own. Add train.init_from=FILE data.root=FOLDER.
defaults:
  - override /recipe: finetune
  - override /data: folder

train:
  inherit_model: true
  epochs: 12
  batch_size: 16
