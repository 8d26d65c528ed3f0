# A sixth, crossing convolution after the last pool. Start it with train.init_from.
defaults: [original, _self_]

name: conv6
widths: {conv6: 256}
