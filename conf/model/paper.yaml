# The network as the paper prints it.
defaults: [original, _self_]

name: paper
conv1_activation_last: false
lrn_alpha: 1.0e-4
spatial_alpha: 0.0
init:
  upper_conv_std: 0.01
