# Takes the keys of train. parallel.world_size applies to data, hybrid and auto.
defaults: [train, _self_]

parallel:
  cores_per_rank: 1  # as if each had a device; null gives every strategy all the cores

strategies: [single, split, data]
ranks: null  # such as [1,2,4,8]: each strategy on each number that suits it, with a plot of the scaling
# These train nothing. A sweep's folder: its finished runs, averaged over their seeds.
# [RUN,RUN,...]: any runs, finished or not, side by side.
sweep: null
output: null  # where the report goes; null is run_dir, or the sweep's folder
