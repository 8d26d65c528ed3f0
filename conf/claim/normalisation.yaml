order: 9
says: Response normalisation lowers the error
source: section 3.3
published: By 1.4 points on ImageNet
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: With normalisation}
  no_normalisation: {title: Without normalisation, keys: ablation=no_normalisation}
rule: {kind: gain, published: 1.4}
hour: train.epochs=10
note: >-
  The ablation removes both LRNs, and the spatial norm that the authors' code has after conv2.
