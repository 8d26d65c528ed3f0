defaults:
  - command
  - _self_
  - data: synthetic  # for top5 and neighbours

checkpoint: ???
figures: null  # some of [kernels, top5, neighbours]; null is all that the data allows
count: 8  # validation images shown
seed: 0  # chooses them
device: auto
output: null  # a folder; null is <checkpoint>-figures
