"""Section 3.2, training on multiple GPUs: where each part of the arithmetic runs.

`strategy.py` describes the ways to divide a net. `plan.py` applies one to a net's layers, and
`context.py` carries the plan out on one rank.
"""
