"""Runs side by side: the strategies, or a sweep's jobs, with mean and spread over their seeds."""
