# Takes the keys of train, so that the same arguments give the pack that the run will use.
defaults: [train, _self_]

val_only: false  # true prepares just what evaluate needs
