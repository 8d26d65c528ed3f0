"""Functions cannot be compared, but a few of their results for fixed inputs can."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from math import dist, hypot, isfinite

import torch
from torch import Tensor

from alexnet.custom.parts import USE_AUGMENT, Transform, transformed
from alexnet.errors import UserError, require
from alexnet.runs.records import Fingerprints
from alexnet.seeds import generator, seeded_globals

ROWS = 8
STEPS = (1, 10, 100, 1000, 10**4, 10**5)  # at which a transform is tried
PAST_THE_LAST_STEP = (ArithmeticError, LookupError, RuntimeError, ValueError)
# As shares of a fingerprint's size. Another device, or another algorithm for a convolution, moves a
# deep net's results by far more than it moves a loss.
_TOLERANCES = {"net": 5e-3, "net's gradients": 3e-2, "transform": 2e-3}
_EXACT = ("weights", "layers", "jumps")  # checksums, and lists of places or steps


def differing_parts(first: Fingerprints, second: Fingerprints) -> list[str]:
    """The parts that only one run has, or whose results differ by more than rounding."""

    def agree(part: str) -> bool:
        ours, theirs = ([n if isfinite(n) else 0 for n in e.get(part, [])] for e in (first, second))
        tolerance = 0 if part.endswith(_EXACT) else _TOLERANCES.get(part, 1e-4) * hypot(*ours)
        return len(ours) == len(theirs) and dist(ours, theirs) <= tolerance

    return [part for part in first | second if not agree(part)]


def transform_fingerprints(
    transform: Transform, crop_size: int, device: torch.device, dtype: torch.dtype
) -> Fingerprints:
    """What it makes of fixed images early and late in a run, and where that changes at once.

    A random transform is refused.
    """
    images = fixed_images(crop_size).to(device, dtype)

    @cache
    def at(step: int) -> list[float]:
        with seeded_globals(generator(0, "probe"), device) as drawn_from:
            once, again = (transformed(transform, images.clone(), step) for _ in range(2))
        require(not drawn_from and is_close(once, again), f"transform is random.\n{USE_AUGMENT}")
        return summarise(once)

    def jump(low: int, high: int) -> list[float]:
        """The step that brings most of the change between these two, found by bisection."""
        whole = dist(at(low), at(high))
        while high - low > 1 and dist(at(low), at(high)) > 0.9 * whole > 1e-3 * hypot(*at(low)):
            middle = (low + high) // 2
            low, high = max((low, middle), (middle, high), key=lambda ends: dist(*map(at, ends)))
        return [high] if high - low == 1 and dist(at(low), at(high)) > 0.9 * whole else []

    try:
        found = {"transform": [*at(1)], "transform's jumps": []}
    except TypeError as error:
        raise UserError(f"transform fails on (images, step): {error}\n{USE_AUGMENT}") from error
    for before, step in pairwise(STEPS):
        with suppress(*PAST_THE_LAST_STEP):
            found["transform"] += at(step)
            found["transform's jumps"] += jump(before, step)
    return found


def weights_fingerprint(weights: Mapping[str, Tensor]) -> list[float]:
    """The bytes of a checksum, so that the least difference counts."""
    checksum = 0
    for _, each in sorted(weights.items()):
        checksum = zlib.crc32(each.cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return list(map(float, checksum.to_bytes(4)))


def fixed_values(shape: Sequence[int], seed: int = 0) -> Tensor:
    return torch.from_numpy(generator(seed, "probe").standard_normal(tuple(shape), "float32"))


def fixed_images(side: int, seed: int = 0) -> Tensor:
    """Each has a contrast and a colour of its own, so that it stands out from its batch."""
    noise = fixed_values((ROWS, 3, side, side), seed) * torch.linspace(10, 60, ROWS).view(
        -1, 1, 1, 1
    )
    return noise + 30 * fixed_values((ROWS, 3, 1, 1), seed + 2)


def summarise(tensor: Tensor) -> list[float]:
    """A few numbers that depend on all of the tensor's."""
    weighted = tensor.detach().cpu().double().flatten() * fixed_values([tensor.numel()], seed=9)
    return [each.sum().nan_to_num().item() for each in weighted.tensor_split(ROWS)]


def is_close(found: Tensor, expected: Tensor, tolerance: float = 1e-4) -> bool:
    found, expected = (each.double().nan_to_num(posinf=0, neginf=0) for each in (found, expected))
    return bool((found - expected).norm() <= tolerance * expected.norm())
