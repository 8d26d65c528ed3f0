"""How much arithmetic a step needs, and how much the machine can do."""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.launch.environment import RankInfo
from alexnet.memory import keep_freed_memory
from alexnet.parallel.stopwatch import Stopwatch
from alexnet.system.devices import DTYPES, Precision, open_device
from alexnet.training.config import RunConfig


def training_flops(net: nn.Module, crop_size: int) -> int:
    """Per image, in convolutions and matrix products: forward, and two gradients per layer."""
    layers = list(net.modules())
    forward = [2 * layer.weight.numel() for layer in layers if isinstance(layer, nn.Linear)]

    def count(layer: nn.Conv2d, _inputs: object, output: Tensor) -> None:
        forward.append(2 * output.numel() * layer.weight[0].numel())

    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(count)
    first_convolution = len(forward)
    net.eval()(torch.zeros(1, 3, crop_size, crop_size))
    return 3 * sum(forward) - forward[first_convolution]  # nobody needs the image's gradient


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
