# @package _global_
# Section 4.1, second form.
recipe: {colour_noise: 0.0}
