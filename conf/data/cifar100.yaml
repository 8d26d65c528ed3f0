# CIFAR-100, read by torchvision. Its test split validates.
defaults: [torchvision, _self_]

name: cifar100
