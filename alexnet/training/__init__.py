"""Sections 5 and 6. Start with `step.py`, then read `sgd.py`, `schedule.py` and `trainer.py`."""
