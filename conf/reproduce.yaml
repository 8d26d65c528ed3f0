defaults: [command, _self_]

budget: hour  # smoke takes minutes and proves nothing; full is every claim's whole schedule
run_dir: null  # a new folder under runs/; the same one resumes
claims: null  # some of the files in conf/claim/, such as [cifar_quick,dropout]; null is all
seeds: null  # such as [0,1,2]; null is each claim's own number of seeds
device: auto  # this and the next are train's keys, for every claim that does not set its own
precision: auto
figure_format: png  # svg or pdf adds a vector file beside each PNG, without its caption

# Copies at hand. Without one, smoke uses synthetic images, and the other budgets download the set.
roots:
  cifar10: null  # torchvision's files, or class folders under train/ and test/
  imagenette: null
  # These two are never downloaded. Without one, its claim is not run.
  mini_imagenet: null
  imagenet: null

hydra:
  help:
    header: |
      Test the paper's claims, and write one report with a verdict on each.

        alexnet reproduce budget=hour run_dir=runs/paper
        alexnet reproduce budget=full 'claims=[imagenet]' roots.imagenet=/data/imagenet run_dir=runs/paper

      budget            smoke (minutes, for tests), hour (on a laptop) or full (the whole schedules)
      run_dir           The folder for the runs, report.html and report.json. The same one resumes
      claims            Some of the claims, such as [cifar_quick,dropout]; all by default
      seeds             The seeds of every run, such as [0,1,2]; each claim has its own by default
      device            auto, cpu or cuda
      precision         auto, fp32, bf16, fp16 or fp64
      roots.cifar10     A copy of CIFAR-10, in place of the download
      roots.imagenette  A copy of Imagenette, in place of the download
      roots.mini_imagenet  A copy of mini-ImageNet. Without it, specialisation is not run
      roots.imagenet    A copy of ImageNet. Without it, table 2 is not run
