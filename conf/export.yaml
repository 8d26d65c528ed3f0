defaults:
  - command
  - _self_
  - data: synthetic  # unless data or data.root is given, the checkpoint's own takes its place

checkpoint: ???
formats: [safetensors, onnx]  # and int8, which brings onnx along to compare with, on the data
output: null  # a folder; null is <checkpoint>-export

hydra:
  help:
    header: |
      Write a net as safetensors or ONNX, for sharing or deployment.

        alexnet export checkpoint=runs/first
        alexnet export checkpoint=runs/first 'formats=[int8]' output=small

      checkpoint  A run's folder, a file, or a trained net: cifar10, mini_imagenet or torchvision
      formats     Some of safetensors, onnx and int8 (quantised ONNX, whose error is measured)
      data.root   For int8: the images, if they are not where the net was trained on them
      output      The folder for the files, with a config.json and a model card beside them
