# The network as the authors' 2012 code ran it.
name: original
image_size: 256
crop_size: 224
columns: 2  # such as 1, 4 or 8; parallel=split gives each its own device
crossings: [conv3]  # those of conv2 to conv5 that read all columns; the others read only their own
widths:  # kernels or units, over all columns
  conv1: 96
  conv2: 256
  conv3: 384
  conv4: 384
  conv5: 256
  conv6: 0  # 0 leaves the layer out
  fc6: 4096
  fc7: 4096

activation: relu  # or tanh
conv1_activation_last: true  # LRN, pool, ReLU; false is ReLU, LRN, pool
normalisation: true  # false removes both LRNs and the spatial norm
batch_norm: false  # true puts a BatchNorm after conv1 and conv2, in place of those three
lrn_alpha: 2.0e-5  # on the sum of squares: 1e-4 / 5
spatial_alpha: 4.0e-5  # 0.001 / 25; 0 leaves the spatial norm out
overlapping_pooling: true  # 3×3 with stride 2; false is 2×2
dropout: 0.5

# Where the net's relatives, such as model=caffe and model=torchvision, depart from it.
input_std: null  # [R, G, B] divides the centred image, on the 0–255 scale
conv1_padding: 0  # zeros above and left of the image; below and right, the last window's overhang
lrn_k: 2.0  # the constant beside the sum
lrn_size: 5  # the channels in the LRN's window
lrn_across_columns: false  # true lets the LRN's window cross the columns' edge
inverted_dropout: false  # true scales in training, as nn.Dropout does, and not in evaluation

layers: null  # a table of layers makes a CIFAR-10 net in place of AlexNet: see cifar_quick.yaml

init:
  std: 0.01
  upper_conv_std: 0.03  # conv3 to conv6
  bias: 1.0  # conv2, conv4, conv5, conv6, fc6 and fc7; the others, and all under tanh, start at 0
  scale_by_fan_in: false  # true multiplies each std by sqrt(full-size fan-in / fan-in)
