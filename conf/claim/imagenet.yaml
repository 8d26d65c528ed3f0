order: 16
says: AlexNet has 40.7% top-1 and 18.2% top-5 error on ImageNet
source: table 2
published: 40.7% top-1 and 18.2% top-5 error
data: imagenet
runs:
  imagenet: {title: AlexNet, keys: experiment=imagenet}
rule: {kind: error, at_most: 41.7, top5_at_most: 19.2}
seeds: 1
averages: true
smoke: model=tiny data=folder data.classes=10
hour: model=tiny recipe=short data=folder data.classes=100 data.train_per_class=100 train.epochs=5
figures: [3]
note: >-
  Eleven runs in the authors' notes end between 40.4% and 41.4% top-1 error, on ten views. With five
  seeds, the average of the nets stands beside the paper's 5 CNNs.
