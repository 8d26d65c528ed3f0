# @package _global_
# Nothing taken away.
