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
