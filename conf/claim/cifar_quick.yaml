# `Claim` in alexnet/reports/claims/claim.py explains the keys of a claim.
order: 1
says: A small net learns CIFAR-10 quickly
source: the authors' code
published: 26% test error
data: cifar10
runs:
  cifar_quick: {title: The quick net, keys: experiment=cifar_quick}
rule: {kind: error, at_most: 27}
figures: [3, 4]
note: The authors' file does not give its epochs. Caffe's copy of it ends after 10, and so do ours.
