"""Choosing the number of ranks, starting their processes, and stopping them."""
