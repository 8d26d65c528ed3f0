"""Where the arithmetic runs: starting ranks, their collectives, and a file per strategy."""
