# Takes the keys of train. parallel.world_size applies to data, hybrid and auto.
defaults: [train, _self_]

parallel:
  cores_per_rank: 1  # as if each had a device; null gives every strategy all the cores

strategies: [single, split, data]
ranks: null  # such as [1,2,4,8]: each strategy on each number that suits it
links: null  # such as [0.1,1,10]: each strategy on an emulated link of each speed, in Gbit/s
seeds: null  # such as [0,1,2]: each strategy from each, with mean and spread in one report
# These train nothing. A sweep's folder: its finished runs, averaged over their seeds.
# [RUN,RUN,...]: any runs, finished or not, side by side.
sweep: null
output: null  # where the report goes; null is run_dir, or the sweep's folder

hydra:
  help:
    header: |
      Train under several strategies and compare them, or tabulate runs that exist.

        alexnet compare
        alexnet compare experiment=subset data.root=photos 'strategies=[single,split,hybrid]'
        alexnet compare sweep=runs/grid

      strategies  Some of single, split, data, hybrid, pipeline and auto
      seeds       Seeds to run each strategy from, such as [0,1,2], for its mean and spread
      ranks       Numbers of processes to run each strategy on, such as [1,2,4]
      links       Emulated speeds of the link between ranks, in Gbit/s, such as [0.1,1,10]
      sweep       Trains nothing. A sweep's folder gives means over seeds; [RUN,RUN] lists those runs
      run_dir     The folder for the runs. The same one resumes the comparison
      output      The folder for the report, if that is not run_dir
      figure_format  png, svg or pdf

      It also takes the keys of train.
