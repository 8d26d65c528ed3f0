# @package _global_
# Section 4.2.
model: {dropout: 0.0}
