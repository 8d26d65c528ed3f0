order: 7
says: Crops and mirrors reduce overfitting
source: section 4.1
published: No figure
data: imagenette
stand_in: true
keys: experiment=ablations
runs:
  unchanged: {title: With crops and mirrors}
  no_crops: {title: Without crops and mirrors, keys: ablation=no_crops}
rule: {kind: gain}
figures: [3]
note: >-
  Without them, the net sees the same central crop of each image in every epoch.
