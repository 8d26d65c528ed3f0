"""Runs side by side: the strategies from one seed, or a sweep's jobs over their seeds."""
