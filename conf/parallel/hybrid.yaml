# Convolutions data-parallel, fully connected layers split.
defaults: [single, _self_]

name: hybrid
