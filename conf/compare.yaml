# Takes the keys of train. parallel.world_size applies to data and hybrid.
defaults: [train, _self_]

strategies: [single, split, data]
sweep: null  # a sweep's folder: tabulate its finished runs, and train nothing
output: null  # where the report goes; null is run_dir, or the sweep's folder
