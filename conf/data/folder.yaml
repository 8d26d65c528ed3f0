# Any images, read by the rules of docs/formats.md. The other data sets start from these values.
name: folder
root: null  # the images, their archives, or a pack; nothing is written there
cache_dir: ${oc.env:ALEXNET_CACHE,'~/.cache/alexnet'}
# raw, or jpeg: about a seventh of the size, but decoded again in every epoch.
storage: auto  # is raw, except for classes=imagenet100
workers: null  # loader threads per rank; null chooses, and 0 loads in the training thread

# Where the root leaves a doubt: folders, archives or lists of images, by paths that may hold a *.
train: null
val: null
labels: null  # a table, a list of the classes in the labels' order, folders, file_names or stored
exclude: null  # patterns of files and folders to leave out, such as '[masks,*_small.jpg]'
options: null  # for data=torchvision: further arguments of its class, such as {partition:2}

# Counts that cut a repeatable subset. null takes all.
classes: null  # or a list of ids, a file of them, or imagenet100
max_classes: null  # where classes is null, takes so many, or all if there are fewer
train_per_class: null
val_per_class: null
# Where there is no validation split, the share of each class that validates. null draws
# train_per_class + val_per_class images of each class, and divides them in that ratio.
holdout: 0.1
subset_seed: 0  # draws the subset and the held-out images; the run's seed does not

exif_rotation: null  # null is true, unless the classes are WordNet ids
max_pixels: 120000000  # a larger image counts as unreadable, and is not decoded
max_unreadable: 0.05  # share of the training images that may be skipped
skip_unreadable_val: false  # true goes on without them, and says so
verify: false  # true compares every byte of the source and the pack with their checksums

# An archive to download when root is null.
url: null
md5: null
