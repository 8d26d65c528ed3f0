# The strategy and the number of ranks that suit the devices, the model and the batch.
defaults: [single, _self_]

name: auto
