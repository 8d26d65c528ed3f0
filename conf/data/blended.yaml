# @package _global_
# The synthetic patterns with a second class showing through, so that some error always remains.
defaults: [synthetic, _self_]

data:
  drawn_per_class: [256, 100]
  blend: 0.65
