# @package _global_
# Section 3.2, for model=tiny alone: what model=half is to model=original.
model:
  columns: 1
  widths: {conv1: 12, conv2: 32, conv3: 48, conv4: 48}
