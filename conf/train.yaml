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
  compile: null  # torch.compile; null is true on a GPU and false on a CPU
  profile: false  # true writes a torch.profiler trace of a few steps to run_dir

eval:
  views: 1  # or 10, for the final errors; each epoch is scored on one view
  batch_size: 128
