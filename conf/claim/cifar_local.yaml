order: 3
says: The four-layer net without LRN has 13% test error on CIFAR-10
source: section 3.3
published: 13% test error
data: cifar10
runs:
  cifar_local: {title: Without LRN, keys: experiment=cifar_local eval.views=10}
rule: {kind: error, at_most: 14}
seeds: 1
hour: train.epochs=4
figures: [3, 4]
note: >-
  The verdict is on ten views (10-crop evaluation). The authors state that for their 11%, and do not
  say how they scored the 13%.
