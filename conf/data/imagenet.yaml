# The whole of ILSVRC-2012: its 1,000 classes and both counts are checked.
defaults: [folder, _self_]

name: imagenet
storage: jpeg
max_unreadable: 0.001
