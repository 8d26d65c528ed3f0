order: 6
says: Dropout lowers the test error of a net that overfits
source: section 4.2
published: No figure
data: cifar10
stand_in: true
keys: experiment=cifar_small
images: [3000, 2000]
runs:
  dropout: {title: With dropout}
  no_dropout: {title: Without dropout, keys: ablation=no_masks}
rule: {kind: gain}
seeds: 5
note: >-
  Dropout can help only where a net overfits, so this one has a wide hidden layer and few images by
  design. Its size and learning rate were chosen on held-out training images.
