defaults:
  - command
  - _self_
  - model: original
  - recipe: original
  - data: blended
  - parallel: single
  - experiment: null
  - ablation: null

seed: 0
device: auto  # cpu or cuda
precision: auto  # fp32, bf16, fp16 or fp64; auto is bf16 on a GPU, fp16 on a T4 or V100, else fp32
deterministic: false  # true makes a GPU repeat a run bit for bit, more slowly
run_dir: null  # a new folder under runs/; one that holds a checkpoint is resumed
figure_format: png  # for a sweep or a comparison, svg or pdf adds a vector file beside each PNG

train:
  epochs: ${recipe.epochs}
  batch_size: 128  # over all ranks
  max_steps: null  # stop, evaluate and save here; the schedule stays as it is
  save: true  # false writes the logs and metrics.json, but no checkpoint to use or to resume
  checkpoint_minutes: 10  # saves on this timer as well as at each epoch's end
  keep_epochs: []  # such as [0,10,50]: each is kept as epoch-N.pt, and 0 is the initial net
  init_from: null  # a checkpoint whose weights to start from
  inherit_model: false  # true takes its model keys and mean image too, as a converted net's always are
  profile: false  # true writes a torch.profiler trace of a few steps to run_dir

  # Backends, which all give the same values: see docs/performance.md.
  kernels: auto  # triton or plain; auto is triton on a V100, a T4 or a newer GPU
  cuda_graph: true  # replay the whole step as one graph; not under pipeline or over gloo
  unshuffle_conv1: null  # conv1 over 48 channels; null is true in bf16 and fp16
  dense_columns: false  # true runs a dense convolution per column in place of a grouped one
  compile: null  # true gives the norms to torch.compile, where Triton's kernels are not used

eval:
  views: 1  # or 10, for the final errors; each epoch is scored on one view
  batch_size: 128

hydra:
  help:
    header: |
      Train AlexNet on one device or several, or resume a run.

        alexnet train
        alexnet train experiment=subset data.root=photos run_dir=runs/photos
        alexnet train experiment=imagenet data.root=/data/imagenet parallel=split run_dir=runs/2012

      experiment        A bundle of the keys below, such as imagenet (the 2012 run), subset or finetune
      model             The net, such as original, paper or tiny
      recipe            The learning rates and the augmentation, such as original, short or modern
      data              The images, such as blended (generated), imagenette, imagenet, cifar10 or folder
      data.root         The folder that holds them
      parallel          How the work is divided: single, split, data, hybrid, pipeline or auto
      train.epochs      The length of the run; the recipe's schedule stretches to it
      train.batch_size  The images in a step, over all devices
      recipe.lr         The learning rate
      train.init_from   A checkpoint to fine-tune, or a trained net: cifar10, mini_imagenet or torchvision
      device            auto, cpu or cuda
      run_dir           The run's folder. If it holds a checkpoint, the run is resumed

      With no key for the net, the data or the recipe, it runs experiment=first.
      With -m, a list such as seed=0,1,2 makes a run for each value.
