"""How much arithmetic the machine can do."""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

from alexnet.launch.environment import RankInfo
from alexnet.memory import keep_freed_memory
from alexnet.model.precision import DTYPES, Precision
from alexnet.parallel.stopwatch import Stopwatch
from alexnet.system.devices import open_device
from alexnet.training.config import RunConfig


def peak_flops(config: RunConfig, _info: RankInfo) -> float:
    """The best FLOP/s of one device on a large product, by BLAS or as a 1×1 convolution.

    Where the BLAS library is not tuned for the CPU, the convolution is several times quicker.
    """
    keep_freed_memory()
    device = open_device(config.device)
    dtype = DTYPES[Precision.choose(config.precision, device).name]
    side = 8192 if device.type == "cuda" else 1024
    left = torch.randn(8192, side, device=device, dtype=dtype)
    right = torch.randn(side, side, device=device, dtype=dtype)
    image = left.view(16, 16, 32, side).permute(0, 3, 1, 2)
    products = (lambda: left @ right, lambda: F.conv2d(image, right[:, :, None, None]))
    return 2 * left.numel() * side / min(_best_seconds(each, device) for each in products)


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    stopwatch, started = Stopwatch(device), time.monotonic()
    seconds: list[float] = []
    while len(seconds) < 3 or time.monotonic() - started < 1:
        stopwatch.switch("forward")
        work()
        seconds.append(stopwatch.read()["forward"])
    return min(seconds)
