"""The benchmark: its baselines, its timed trials and its table."""
