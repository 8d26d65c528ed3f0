# Shared by every command: Hydra leaves no folders or logs of its own.
hydra:
  output_subdir: null
  job:
    name: ${hydra.job.config_name}
  help:
    header: ""
    template: |-
      ${hydra.help.header}
      --cfg job prints every key with its value, and --hydra-help lists the other flags.
  run:
    dir: .
  sweep:
    dir: .  # alexnet/config/sweeps.py chooses the folders of a sweep and of its jobs
    subdir: .
  job_logging:
    root:
      level: WARNING
      handlers: [console]
    handlers:
      file:
        delay: true
