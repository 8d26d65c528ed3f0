defaults:
  - command
  - _self_
  - model: original
  - recipe: original
  - data: synthetic
  - parallel: single
  - experiment: null
  - ablation: null

seed: 0
device: auto  # cpu or cuda
precision: auto  # fp32, bf16, fp16 or fp64; auto is bf16 on a GPU that has it, else fp32
deterministic: false  # true makes a GPU repeat a run bit for bit, more slowly
run_dir: null  # a new folder under runs/; one that holds a checkpoint is resumed

train:
  epochs: ${recipe.epochs}
  batch_size: 128  # over all ranks
  max_steps: null  # stop, evaluate and save here; the schedule stays as it is
  checkpoint_minutes: 10  # saves on this timer as well as at each epoch's end
  init_from: null  # a checkpoint whose weights to start from
  inherit_model: false  # true takes its model keys and mean image too, as a converted net's always are
  profile: false  # true writes a torch.profiler trace of a few steps to run_dir

  # Backends, which all give the same values: see docs/performance.md.
  kernels: auto  # triton or plain; auto is triton on a V100, a T4 or a newer GPU
  cuda_graph: true  # replay the whole step as one graph; not under pipeline or over gloo
  unshuffle_conv1: null  # conv1 over 48 channels; null is true on a GPU in bf16 and fp16
  dense_columns: false  # true runs a dense convolution per column in place of a grouped one
  compile: null  # true gives the norms to torch.compile, where Triton's kernels are not used

eval:
  views: 1  # or 10, for the final errors; each epoch is scored on one view
  batch_size: 128
