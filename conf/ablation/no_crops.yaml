# @package _global_
# Section 4.1, first form: always the centre, never mirrored.
recipe: {crops: false, mirrors: false}
