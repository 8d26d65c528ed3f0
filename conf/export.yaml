defaults:
  - command
  - _self_
  - data: synthetic  # int8 is measured on its validation images

checkpoint: ???
formats: [safetensors, onnx]  # and int8, which brings onnx along to compare with
output: null  # a folder; null is <checkpoint>-export
