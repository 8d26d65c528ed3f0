"""The table of a sweep, or of any runs."""
