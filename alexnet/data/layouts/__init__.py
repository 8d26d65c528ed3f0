"""The forms that image sets come in. Each is read where it lies."""
