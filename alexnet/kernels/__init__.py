"""Faster forms of the same layers, which `acceleration.accelerate` swaps into a finished net."""
