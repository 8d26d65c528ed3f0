# @package _global_
# Section 3.3.
model: {normalisation: false}
