"""`torch.compile` over the stretches between exchanges, so that the normalisations fuse."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from alexnet.devices import DTYPES, Precision
from alexnet.model.network import AlexNet
from alexnet.seeds import generator

logger = logging.getLogger(__name__)

Stretch = Callable[[Tensor], Tensor]

# Of a tensor's norm. Rounding flips the winners of some pools, so gradients agree only loosely.
TOLERANCE = {torch.float64: 1e-8, torch.float32: 2e-2, torch.float16: 0.2, torch.bfloat16: 0.3}


def compile_convolutions(
    net: AlexNet, rows: int, precision: Precision, *, cuda_graphs: bool
) -> None:
    """Have `net` train through compiled stretches, if they agree with the eager ones."""
    logger.info("Compiling the convolutions (train.compile=false skips this).")
    eager = (net.lower_convolutions, net.upper_convolutions)
    try:
        mode = "reduce-overhead" if cuda_graphs else None
        lower, upper = (torch.compile(each, mode=mode, dynamic=False) for each in eager)
        side = net.config.crop_size
        pixels = generator(0, "compile check").normal(0, 64, (rows, side, side, 3))
        images = torch.from_numpy(pixels).to(precision.device, precision.dtype).permute(0, 3, 1, 2)
        expected = _output_and_gradients(net, *eager, images, precision)
        for _ in range(3 if cuda_graphs else 1):  # a graph is warmed up, recorded, then replayed
            _check(_output_and_gradients(net, lower, upper, images, precision), expected, precision)
    except Exception as error:  # compilers fail in many ways, and none should cost the run
        reason = str(error).strip().partition("\n")[0]
        logger.warning(f"Training without torch.compile. {type(error).__name__}: {reason}")
        return
    # Evaluation stays eager: its batch sizes vary, and each would be compiled anew.
    net.__dict__.update(
        lower_convolutions=lambda x: lower(x) if net.training else eager[0](x),
        upper_convolutions=lambda x: upper(x) if net.training else eager[1](x),
    )
    if cuda_graphs:
        net.register_forward_pre_hook(lambda *_: torch.compiler.cudagraph_mark_step_begin())


def _output_and_gradients(
    net: AlexNet, lower: Stretch, upper: Stretch, images: Tensor, precision: Precision
) -> list[Tensor]:
    torch.compiler.cudagraph_mark_step_begin()
    with precision.autocast():
        # Copies of the own column stand in for the others, so that no rank waits for its peers.
        maps = torch.cat([lower(images)] * net.exchange.conv_parts, dim=1)
        output = upper(maps)
    layers = (net.conv1, net.conv2, net.conv3, net.conv4, net.conv5)
    loss = output.to(precision.dtype).square().mean()
    gradients = torch.autograd.grad(loss, [layer.weight for layer in layers])
    return [each.detach().double().cpu() for each in (output, *gradients)]


def _check(found: list[Tensor], expected: list[Tensor], precision: Precision) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        if not (ours - theirs).norm() <= TOLERANCE[DTYPES[precision.name]] * theirs.norm():
            raise ArithmeticError("the compiled layers disagree with the eager ones")
