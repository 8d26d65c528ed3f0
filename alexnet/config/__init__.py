"""All of Hydra: the command line, its keys, and sweeps."""
