"""Released names, kept for their callers. The project itself reads data through `_reading`."""
