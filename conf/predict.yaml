defaults: [command, _self_]

checkpoint: ???
images: ???  # a file, or a folder that is searched to any depth
format: table  # or json
top: 5
exif_rotation: true  # turn photographs upright; standard ImageNet evaluation does not
device: auto

eval:
  views: 1  # or 10
