"""Every random draw is a function of a seed, a purpose and a position, such as the step.

Nothing depends on the rank, the number of workers or a global generator. So all strategies see the
same draws, and a run resumes from its step number alone.
"""

import zlib

import numpy as np


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *position)
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))
