"""From a config to a finished run: a job is prepared once, and then executed on its ranks."""
