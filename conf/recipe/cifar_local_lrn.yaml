# The authors' recipe for model=cifar_local_lrn. They trained on 40,000 of the images at first;
# these epochs on all 50,000 show the net as many images.
defaults: [cifar_local, _self_]

name: cifar_local_lrn
decay_multipliers: [0, 0, 1, 1, 2.5]  # 0.01 for fc5
epochs: 450
lr_drops: [430, 440]
