order: 11
says: Two columns beat one
source: section 3.2
published: By 1.7 points on ImageNet
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: Two columns}
  one_column: {title: One column, keys: ablation=one_column}
rule: {kind: gain, published: 1.7}
hour: train.epochs=10
note: >-
  This is an effect of size, as in the paper: conv1 to conv4 of the net with one column have half the
  kernels. It says nothing about the number of devices.
