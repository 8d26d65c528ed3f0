# Two stages of the depth, fed with micro-batches. With world_size=4, 6, ..., replicas of the pair.
defaults: [single, _self_]

name: pipeline
