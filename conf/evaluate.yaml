defaults:
  - command
  - _self_
  - data: synthetic  # unless data or data.root is given, the checkpoint's own takes its place
  - parallel: single

checkpoint: ???  # a run's folder or a file, or several whose predictions are averaged: [a.pt,b.pt]
device: auto
precision: auto
run_dir: null  # for the results; null is a new folder under runs/
figure_format: png  # svg or pdf adds a vector file beside each PNG, without its caption
only_data_classes: false  # true lets only the data's classes compete, as for ImageNet-A and -R
training_images: false  # true also scores the images that trained the net, and says so
column: null  # a column's number, from 0, silences the other columns

eval:
  views: 1  # or 10
  batch_size: 128

hydra:
  help:
    header: |
      Measure the top-1 and top-5 error of a net, or of an ensemble.

        alexnet evaluate checkpoint=runs/first eval.views=10
        alexnet evaluate checkpoint=torchvision data=imagenet data.root=/data/imagenet

      checkpoint  A run's folder, a file, or a trained net's name. A list or a sweep is an ensemble
      data        The data set, if it is not the one that the net was trained on
      data.root   A folder of images, which is read afresh. Those that trained the net are left out
      eval.views  1 for the central crop, or 10 for 10-crop evaluation
      parallel    data divides the images among several devices
      column      Score this column alone, with the others silenced
      run_dir     The folder for the errors, each image's prediction and the confusion matrix
