defaults:
  - command
  - _self_
  - data: synthetic  # unless data= is given, the checkpoint's own takes its place
  - parallel: single

checkpoint: ???  # a file, or several whose predictions are averaged: [a.pt,b.pt]
device: auto
precision: auto
run_dir: null  # for metrics.json and classes.csv; null is a new folder under runs/
only_data_classes: false  # true lets only the data's classes compete, as for ImageNet-A and -R

eval:
  views: 1  # or 10
  batch_size: 128
