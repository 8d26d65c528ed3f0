defaults:
  - command
  - _self_
  - data: folder  # for data.cache_dir

timeout: 120  # seconds for each check that starts processes

hydra:
  help:
    header: |
      Check that this machine is ready to train, and say what to mend if it is not.

        alexnet doctor
        alexnet doctor data.cache_dir=/scratch/alexnet timeout=300

      data.cache_dir  The folder whose free space is checked
      timeout         The seconds allowed for each check that starts processes
