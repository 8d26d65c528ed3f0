# @package _global_
# Section 3.1. The biases then start at 0.
model: {activation: tanh}
