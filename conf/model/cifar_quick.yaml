# The authors' quick CIFAR-10 net, layers-80sec.cfg. `layers` has a row for each layer, in order:
#   kind   conv is 5×5 with padding 2; local is 3×3 with padding 1, and not shared; or fc
#   width  filters or units; the last layer has one for each class
#   pool   max or average, 3×3 with stride 2
#   std    of the initial weights; the biases start at 0
# A row with `lrn_after_pool: true` has its LRN after its pool, and not before.
defaults: [original, _self_]

name: cifar_quick
image_size: 32
crop_size: 32
layers:
  conv1: {kind: conv, width: 32, pool: max, std: 0.0001}
  conv2: {kind: conv, width: 32, pool: average, std: 0.01}
  conv3: {kind: conv, width: 64, pool: average, std: 0.01}
  fc4: {kind: fc, width: 64, std: 0.1}
  fc5: {kind: fc, std: 0.1}

normalisation: false  # true puts an LRN between each convolution's ReLU and its pool
lrn_alpha: 2.0e-4  # 0.001 / 5
lrn_k: 1.0
lrn_across_columns: true
dropout: 0.0  # after each fc layer but the last

# These are AlexNet's alone.
widths: {conv1: 0, conv2: 0, conv3: 0, conv4: 0, conv5: 0, fc6: 0, fc7: 0}
conv1_activation_last: false
spatial_alpha: 0.0
