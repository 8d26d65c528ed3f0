defaults: [command, _self_]

checkpoint: ???
images: ???  # an image, a folder that is searched to any depth, or a .txt file with a path on each line
output: ???  # FILE.npz
layers: null  # null is the net's last hidden layer, which is fc7 in AlexNet
column: null  # a column's number, from 0, takes that column's share of each layer
pool: null  # avg or max reduces each map to one value
batch_size: 32
exif_rotation: true  # turn photographs upright
device: auto

hydra:
  help:
    header: |
      Save the activations of some layers for a folder of images.

        alexnet features checkpoint=torchvision images=photos 'layers=[conv3,fc7]' output=photos.npz
        alexnet features checkpoint=runs/first images=photos layers=conv5 pool=avg output=a.npz

      checkpoint  A run's folder, a file, or a trained net: cifar10, mini_imagenet or torchvision
      images      An image, a folder that is searched to any depth, or a .txt file of paths
      layers      Some of conv1 to conv5 and fc6 to fc8, each taken after its activation function
      column      A column's number, from 0, takes only its share of each layer
      pool        avg or max reduces each feature map to one value
      output      The .npz file. It has an array for each layer, and the images' paths as files
