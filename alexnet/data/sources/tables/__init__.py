"""Files that name images or classes, however they were saved. Start with table.py."""
