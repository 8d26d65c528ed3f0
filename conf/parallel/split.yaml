# One process per column, as in the paper.
defaults: [single, _self_]

name: split
