# Takes the keys of train, and needs neither its images nor its devices.
defaults: [train, _self_]

classes: 1000  # the net's outputs, whatever the data
checkpoint: null  # a file whose net to describe, in place of model and classes
format: table  # or json

hydra:
  help:
    header: |
      List a net's layers, and what each device holds and sends under a strategy.

        alexnet summary model=original parallel=split
        alexnet summary checkpoint=runs/first/best.pt format=json

      model                The net, such as original, paper or tiny
      model.columns        The number of columns
      model.crossings      The convolutions that read all columns, such as [conv2,conv4]
      checkpoint           A file whose net to list, in place of model
      classes              The number of outputs
      parallel             single, split, data, hybrid, pipeline or auto
      parallel.world_size  The number of devices
      format               table or json

      It also takes the keys of train, and needs neither images nor a GPU.
