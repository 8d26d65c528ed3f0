# @package _global_
# Section 4.2 alone: no_dropout also doubles what fc7 and fc8 read.
recipe: {dropout_masks: false}
