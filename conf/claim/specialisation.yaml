order: 13
says: One column learns grey kernels, and the other coloured ones
source: section 6.1 and figure 3
published: In every run
data: mini_imagenet
stand_in: true
keys: experiment=mini recipe=short train.epochs=12 eval.views=1
runs:
  columns_apart: {title: Columns apart until conv3}
  crossing_at_conv2: {title: "Control, whose conv2 reads both", keys: "model.crossings=[conv2,conv3]"}
rule: {kind: specialisation}
seeds: 5
hour: train.epochs=2
figures: [3]
note: >-
  A column's colour share is the part of its conv1 weights' sum of squares that is not grey: 0 for grey
  kernels, and 0.67 for random ones. The gap is the difference between the two columns' shares. In the
  control, nothing tells one column's conv1 kernels from the other's, so its gap is luck. A column has
  16 such kernels here, and 48 in the paper.
