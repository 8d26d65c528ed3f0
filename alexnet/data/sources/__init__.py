"""Where images come from. Each source ends as the lists of `source.py`."""
