order: 10
says: Overlapping pooling lowers the error
source: section 3.4
published: By 0.4 points on ImageNet
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: 3×3 pools}
  no_overlap: {title: 2×2 pools, keys: ablation=no_overlap}
rule: {kind: gain, published: 0.4}
hour: train.epochs=10
note: >-
  On maps this small, 2×2 windows also leave out the last row and column.
