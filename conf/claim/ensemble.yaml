order: 14
says: Averaging several nets lowers the error
source: section 6
published: By 2.6 points on ImageNet, with 5 nets
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: One net}
rule: {kind: average}
averages: true
hour: train.epochs=10
note: The nets differ only in their seeds. Their predicted probabilities are averaged.
