# Takes the keys of train. parallel.world_size applies to data, hybrid and auto.
defaults:
  - train
  - model@paper: paper  # timed beside model=original; paper=null leaves it out
  - _self_

strategies: [single, split, data, hybrid, pipeline]  # those that cannot run here are left out
ranks: null  # such as [2,4,8]: each strategy but single on each of these numbers
baselines: [stock, torchvision]  # also stock_compiled and torchvision_compiled
# Timed beside single: jpeg, plain, compiled, no_graph, strided_conv1, unshuffled_conv1, dense_columns
routes: []
classes: 1000  # outputs of each net, whatever the data
rounds: 3
warmup: null  # steps; null is 2 on a CPU and 40 on a GPU
steps: null  # timed per round; null is 3 on a CPU and 500 on a GPU
output: null  # a folder; null is run_dir
