"""Section 3.2, training on multiple GPUs: where each part of the arithmetic runs.

A *rank* is one process, with one GPU. A *shard* is a rank's part of a layer's weights.
`strategy.py` describes the ways to divide a net. `plan.py` applies one to a net's layers, and
`context.py` carries the plan out on one rank.
"""
