# A classification set of torchvision's, such as data.name=Flowers102. Without a root, it is downloaded.
defaults: [folder, _self_]

name: torchvision
