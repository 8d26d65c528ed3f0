order: 5
says: LRN alone lowers the four-layer net's error on CIFAR-10
source: section 3.3
published: No figure; 13% against 11% is no ablation
data: cifar10
runs:
  cifar_local_plus_lrn:
    title: With LRN
    keys: >-
      experiment=cifar_local eval.views=10 model.normalisation=true
      model.lrn_size=9 model.lrn_alpha=1.1111111111e-4 +model.layers.conv1.lrn_after_pool=true
  cifar_local: {title: Without LRN, keys: experiment=cifar_local eval.views=10}
rule: {kind: gain}
hour: train.epochs=4
note: >-
  The true ablation, which the authors did not publish: the 13% net gets the two LRNs of the 11% net,
  and keeps its own widths and schedule.
