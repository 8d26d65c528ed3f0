"""Where the arithmetic runs. Start with `strategy.py`."""

from pathlib import Path

__path__.append(str(Path(__file__).with_name("_released")))  # the first release's modules
