# @package _global_
# Section 3.1.
model: {activation: tanh}
