# A SLURM job per run, requeued until it finishes. Needs the slurm extra.
defaults: [submitit_slurm, _self_]

tasks_per_node: 1  # a run starts its own ranks
gpus_per_node: 2
cpus_per_task: 16
# The srun of SLURM 22.05 to 23.11 does not inherit cpus_per_task, and may give the task one core.
setup: ["export SRUN_CPUS_PER_TASK=${hydra.launcher.cpus_per_task}"]
mem_gb: 64
timeout_min: 720
signal_delay_s: 120  # time to save before the limit
max_num_timeout: 50
