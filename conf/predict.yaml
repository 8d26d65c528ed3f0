defaults: [command, _self_]

checkpoint: ???
images: ???  # an image, a folder that is searched to any depth, or a .txt file with a path on each line
format: table  # or json
top: 5
exif_rotation: true  # turn photographs upright; standard ImageNet evaluation does not
device: auto

eval:
  views: 1  # or 10

hydra:
  help:
    header: |
      Name the most likely classes of an image, or of each image in a folder.

        alexnet predict checkpoint=cifar10 images=photo.jpg
        alexnet predict checkpoint=runs/first images=photos format=json top=3

      checkpoint  A run's folder, a file, or a trained net: cifar10, mini_imagenet or torchvision
      images      An image, a folder that is searched to any depth, or a .txt file of paths
      top         The number of classes for each image
      format      table or json
      eval.views  1 for the central crop, or 10 to average ten crops
      device      auto, cpu or cuda
