defaults:
  - command
  - _self_
  - data: synthetic  # unless data or data.root is given, the checkpoint's own takes its place

checkpoint: ???
figures: null  # some of [kernels, features, patches, top5, mistakes, neighbours]; null is all that the data allows
layer: null  # the convolution whose patches are drawn; null is the second
image: null  # a photograph for the feature maps; null is the first of the images shown
count: 8  # validation images shown
seed: 0  # chooses them
device: auto
output: null  # a folder; null is <checkpoint>-figures
figure_format: png  # svg or pdf adds a vector file beside each PNG, without its caption

hydra:
  help:
    header: |
      Draw a net's filters, feature maps, strongest patches, best classes and nearest images.

        alexnet visualize checkpoint=runs/first
        alexnet visualize checkpoint=runs/first 'figures=[patches]' layer=conv3
        alexnet visualize checkpoint=cifar10 image=photo.jpg 'figures=[kernels,features]'

      checkpoint  A run's folder, a file, or a trained net: cifar10, mini_imagenet or torchvision
      figures     Some of kernels (conv1's filters), features, patches, top5, mistakes and neighbours
      layer       The convolution whose patches are drawn
      image       A photograph for the feature maps
      count       The number of validation images shown
      data.root   The images, if they are not where the net was trained on them
      output      The folder for the pictures
      figure_format  png, svg or pdf
