# One process per column, as in the paper. With world_size=4, 6, ..., replicas of the pair.
defaults: [single, _self_]

name: split
