# The paper's one-GPU net: one column, with the last convolution and the classifier at full width.
defaults: [original, _self_]

name: half
columns: 1
widths: {conv1: 48, conv2: 128, conv3: 192, conv4: 192}
