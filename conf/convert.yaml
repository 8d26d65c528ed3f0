defaults: [command, _self_]

source: ???  # torchvision's alexnet-owt-*.pth, or the ONNX model zoo's bvlcalexnet-*.onnx
output: ???  # the checkpoint to write: FILE.pt
