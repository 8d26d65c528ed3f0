defaults:
  - command
  - _self_
  - data: synthetic  # unless data= is given, the checkpoint's own takes its place

checkpoint: ???
formats: [safetensors, onnx]  # and int8, which brings onnx along to compare with, on the data
output: null  # a folder; null is <checkpoint>-export
