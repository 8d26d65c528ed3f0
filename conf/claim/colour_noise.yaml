order: 8
says: PCA colour augmentation lowers the error
source: section 4.1
published: By over 1 point on ImageNet
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: With colour noise}
  no_colour_noise: {title: Without colour noise, keys: ablation=no_colour_noise}
rule: {kind: gain, published: 1.0}
hour: train.epochs=10
note: >-
  The authors' code also divides the images by 1.1 while the colour noise is on. These runs do not, so
  that the ablation takes away the noise alone.
