# Takes the keys of train. parallel.world_size applies to data, hybrid and auto.
defaults:
  - train
  - model@paper: paper  # timed beside model=original; paper=null leaves it out
  - override data: synthetic
  - _self_

strategies: [single, split, data, hybrid, pipeline]  # those that cannot run here are left out
ranks: null  # such as [2,4,8]: each strategy but single on each of these numbers
baselines: [stock, torchvision]  # also stock_compiled and torchvision_compiled
# Timed beside single: jpeg, plain, compiled, no_graph, strided_conv1, unshuffled_conv1, dense_columns
routes: []
classes: 1000  # outputs of each net, whatever the data
rounds: 3
warmup: null  # steps; null is 4 on a CPU and 40 on a GPU
steps: null  # timed per round; null is 5 on a CPU and 500 on a GPU
output: null  # a folder; null is run_dir

hydra:
  help:
    header: |
      Time training under each strategy, beside plain PyTorch and torchvision.

        alexnet benchmark
        alexnet benchmark model=tiny 'strategies=[single,split]' 'baselines=[stock]' rounds=1

      strategies  Some of single, split, data, hybrid, pipeline and auto
      baselines   Some of stock (the same net in standard PyTorch layers) and torchvision
      ranks       Numbers of processes to run each strategy on, such as [2,4]
      rounds      How often each case is timed
      steps       The steps that are timed in a round
      output      The folder for benchmark.md and benchmark.json

      It also takes the keys of train.
