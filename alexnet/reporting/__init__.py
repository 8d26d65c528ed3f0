"""What a run shows and records: console, TensorBoard, tables and plots."""
