# torchvision's alexnet, a later net of one tower. alexnet.convert reads its trained weights.
defaults: [original, _self_]

name: torchvision
columns: 1
widths: {conv1: 64, conv2: 192, conv3: 384, conv4: 256, conv5: 256}
conv1_activation_last: false
normalisation: false
input_std: [58.395, 57.12, 57.375]  # 255 × (0.229, 0.224, 0.225)
conv1_padding: 2
inverted_dropout: true
init:
  bias: 0.1
