"""What a run leaves on the disk: its folder, its checkpoints and its measurements."""
