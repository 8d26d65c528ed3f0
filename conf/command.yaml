# Shared by every command: Hydra leaves no folders or logs of its own.
hydra:
  output_subdir: null
  job:
    name: ${hydra.job.config_name}
  help:
    template: |-
      ${hydra.help.header}
      --cfg job prints every key with its value, and --hydra-help lists the other flags.
  run:
    dir: .
  sweep:
    dir: ${sweep_dir:${oc.select:run_dir,null},${now:%Y-%m-%d_%H-%M-%S}}
    subdir: ${job_name:${hydra.overrides.task}}
  job_logging:
    root:
      level: WARNING
      handlers: [console]
    handlers:
      file:
        delay: true
