"""Files, the console and the machine's devices."""
