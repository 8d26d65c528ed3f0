order: 4
says: The four-layer net with LRN has 11% test error on CIFAR-10
source: section 3.3
published: 11% test error
data: cifar10
runs:
  cifar_local_lrn: {title: The authors' net with LRN, keys: experiment=cifar_local_lrn eval.views=10}
rule: {kind: error, at_most: 12}
seeds: 1
hour: train.epochs=4
figures: [3, 4]
note: >-
  Both errors are on ten views. 13% against 11% is no ablation of local response normalisation (LRN):
  this net is also wider, and trains almost three times as long.
