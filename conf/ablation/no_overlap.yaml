# @package _global_
# Section 3.4.
model: {overlapping_pooling: false}
