# @package _global_
# Section 3.4, for AlexNet alone.
model: {overlapping_pooling: false}
