# Caffe's bvlc_alexnet, a relative of the 2012 net. alexnet.convert reads its trained weights.
defaults: [original, _self_]

name: caffe
crop_size: 227
conv1_activation_last: false
spatial_alpha: 0.0
lrn_k: 1.0
lrn_across_columns: true
inverted_dropout: true
init:
  upper_conv_std: 0.01
  bias: 0.1
