defaults:
  - command
  - _self_
  - data: synthetic  # unless data= is given, the checkpoint's own takes its place

checkpoint: ???
figures: null  # some of [kernels, features, top5, neighbours]; null is all that the data allows
image: null  # a photograph for the feature maps; null is the first of the images shown
count: 8  # validation images shown
seed: 0  # chooses them
device: auto
output: null  # a folder; null is <checkpoint>-figures

hydra:
  help:
    header: |
      Draw a net's filters, feature maps, best classes and nearest images.

        alexnet visualize checkpoint=runs/first/best.pt
        alexnet visualize checkpoint=torchvision image=photo.jpg 'figures=[kernels,features]'

      checkpoint  A file, or the word torchvision for its published weights
      figures     Some of kernels (conv1's filters), features, top5 and neighbours
      image       A photograph for the feature maps
      count       The number of validation images shown
      data.root   The images, if they are not where the net was trained on them
      output      The folder for the pictures
