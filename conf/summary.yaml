# Takes the keys of train, and needs neither its images nor its devices.
defaults: [train, _self_]

classes: 1000  # the net's outputs, whatever the data
checkpoint: null  # a file whose net to describe, in place of model and classes
format: table  # or json
