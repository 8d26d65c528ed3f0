"""What the commands print and draw: comparisons, the benchmark, tables and plots."""
