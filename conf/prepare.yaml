# Takes the keys of train, so that the same arguments give the pack that the run will use.
defaults: [train, _self_]

val_only: false  # true prepares just what evaluate needs

hydra:
  help:
    header: |
      Resize a data set once, into the cache that training reads.

        alexnet prepare data=imagenet data.root=/data/imagenet
        alexnet prepare experiment=tiny data=folder data.root=photos

      data            The images, such as imagenette, imagenet or folder
      data.root       The folder that holds them
      data.cache_dir  The folder for the resized images
      data.storage    raw is the fastest to read, and jpeg takes a seventh of the space
      val_only        true prepares only what evaluate needs

      It also takes the keys of train, whose model sets the size. train prepares what is missing itself.
