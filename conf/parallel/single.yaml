# Both columns on one device.
name: single
world_size: null  # null is what the strategy needs, or every GPU, or 2 on a CPU
timeout: 600  # seconds that a rank waits for its peers
backend: auto  # NCCL on GPUs, gloo on CPUs; gloo lets several ranks share one GPU
