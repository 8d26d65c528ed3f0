"""Every random draw is a function of a seed, a purpose and a position, such as the step.

No built-in draw depends on the rank, the number of workers or a global generator. So all strategies
see the same draws, and a run resumes from its step number alone.
"""

import pickle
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
def seeded_globals(draws: np.random.Generator, device: torch.device) -> Iterator[set[str]]:
    """Seed the global generators within the block, for code of the user's that draws from them.

    After the block, the yielded set names those of torch, numpy and random that it drew from.
    """
    before = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_globals(draws, device)
        try:
            with watching_draws(device) as drawn_from:
                yield drawn_from
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


@contextmanager
def watching_draws(device: torch.device) -> Iterator[set[str]]:
    before, drawn_from = _states(device), set[str]()
    yield drawn_from
    drawn_from |= {name for name, now in _states(device).items() if now != before[name]}


def seed_globals(draws: np.random.Generator, device: torch.device) -> None:
    seed = int(draws.integers(2**32))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _states(device: torch.device) -> dict[str, object]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return {
        "torch": [each.numpy().tobytes() for each in (torch.get_rng_state(), *on_gpu)],
        "numpy": pickle.dumps(np.random.get_state()),
        "random": random.getstate(),
    }
