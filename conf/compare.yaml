# Takes the keys of train. parallel.world_size applies to data and hybrid.
defaults: [train, _self_]

strategies: [single, split, data]
# These train nothing. A sweep's folder: its finished runs, averaged over their seeds.
# [RUN,RUN,...]: any runs, finished or not, side by side.
sweep: null
output: null  # where the report goes; null is run_dir, or the sweep's folder
