defaults: [command, _self_]

source: ???  # a file of torchvision's net, or the ONNX model zoo's bvlcalexnet-*.onnx
output: ???  # the checkpoint to write: FILE.pt
classes: null  # a file with a class id on each line; null takes 1,000 outputs for ImageNet's
key: null  # in a file of several nets, what the names of one's tensors start with

hydra:
  help:
    header: |
      Turn the weights of torchvision's or Caffe's AlexNet into a checkpoint.

        alexnet convert source=alexnet-owt-7be5be79.pth output=alexnet.pt
        alexnet convert source=bvlcalexnet-12.onnx output=caffe.pt

      source   A PyTorch or safetensors file of torchvision's net, or the ONNX model zoo's Caffe net
      output   The checkpoint to write, ending in .pt
      classes  A file that names the net's classes, one on each line, if they are not ImageNet's
      key      Which net to take from a file that holds several, such as state_dict_ema
