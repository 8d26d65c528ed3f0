# Both columns on one device.
name: single
world_size: null  # null is what the strategy needs, or every GPU, or 2 on a CPU
timeout: 600  # seconds that a rank waits for its peers
backend: auto  # NCCL on GPUs, gloo on CPUs; gloo lets several ranks share one GPU
cut: null  # the last layer of a pipeline's first stage; null balances the stages
micro_batches: null  # of each replica of a pipeline; null is 4, or the nearest that divides its rows
link: null  # on a CPU, the emulated speed of each rank's link to the others, in Gbit/s
cores_per_rank: null  # on a CPU, pins each rank that we start to cores of its own; null divides all
