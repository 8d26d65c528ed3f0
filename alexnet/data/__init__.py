"""From a user's files to the batches that the net reads. docs/formats.md has the rules.

sources/                          list the images, each with its split and its class
packs/                            resize them once, into a cache
dataset, seen                     open a pack, without the images that a net has trained on
sampling, statistics, augment     section 4.1: crops, mirror images and colour noise
loader                            cuts the batches from a pack
"""
