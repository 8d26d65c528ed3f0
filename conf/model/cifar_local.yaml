# The authors' four-layer CIFAR-10 net, layers-conv-local-13pct.cfg. cifar_quick.yaml explains `layers`.
defaults: [original, _self_]

name: cifar_local
image_size: 32
crop_size: 24
layers:
  conv1: {kind: conv, width: 64, pool: max, std: 0.0001}
  conv2: {kind: conv, width: 64, pool: max, std: 0.01}
  local3: {kind: local, width: 32, std: 0.04}
  local4: {kind: local, width: 32, std: 0.04}
  fc5: {kind: fc, std: 0.01}

normalisation: false  # true puts an LRN between each convolution's ReLU and its pool
lrn_alpha: 2.0e-4  # 0.001 / 5
lrn_k: 1.0
lrn_across_columns: true
dropout: 0.0

# These are AlexNet's alone.
widths: {conv1: 0, conv2: 0, conv3: 0, conv4: 0, conv5: 0, fc6: 0, fc7: 0}
conv1_activation_last: false
spatial_alpha: 0.0
