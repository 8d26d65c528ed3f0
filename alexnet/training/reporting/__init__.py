"""What a run tells its user: logs, advice, and a curve to compare with."""
