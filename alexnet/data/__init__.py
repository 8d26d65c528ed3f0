"""From a user's files to the batches that the net reads. docs/data.md has the rules.

files, parquet, tables          list what lies under `data.root`
splits, labels, root            give each image its split and its class, or stop
torchvision_sets, map_style, synthetic    are the other sources
catalogue                       draws the subset and the held-out images
cache, packing, pack            resize them once, into a pack
sampling, loader, augment       cut the batches from it
"""
