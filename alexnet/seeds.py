"""Every random draw is a function of a seed, a purpose and a position, such as the step.

No built-in draw depends on the rank, the number of workers or a global generator. So all strategies
see the same draws, and a run resumes from its step number alone.
"""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *position)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


@contextmanager
def seeded_globals(draws: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed the global generators within the block, for code of the user's that draws from them."""
    seed, before = int(draws.integers(2**32)), (random.getstate(), np.random.get_state())
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
