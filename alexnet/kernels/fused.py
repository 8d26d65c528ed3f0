"""A convolution's bias and the block after it, through the kernels of `triton_kernels.py`."""

from dataclasses import dataclass
from math import ceil, gcd
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from alexnet.kernels.check import check_block
from alexnet.model.layers import Block
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm

HALO = 4  # the LRN's gradient reaches across two windows
# Per kernel: a tile's pixels, its channels, and the warps that work on it.
TILES = {
    "normalise": (16, 128, 4),
    "pool": (32, 32, 4),
    "spread_pulls": (32, 32, 4),
    "backward": (8, 128, 4),
}
INTERPRETED_ROWS = 4096  # the interpreter pays for each program more than for its size


@dataclass(frozen=True)
class BlockSpec:
    """A block as the kernels see it: ReLU, LRN, spatial norm, pool, ReLU, each of them optional."""

    relu_first: bool = False
    columns: int = 0  # 0 for no LRN
    k: float = 0.0
    lrn_alpha: float = 0.0
    spatial_alpha: float = 0.0
    pool: int = 0
    relu_last: bool = False

    @classmethod
    def of(cls, block: Block) -> "BlockSpec | None":
        """`None` if the kernels do not cover these layers."""
        layers = list(block)

        def take(kind: type[nn.Module]) -> Any:
            return layers.pop(0) if layers and isinstance(layers[0], kind) else None

        relu_first, lrn = take(nn.ReLU), take(LocalResponseNorm)
        spatial, pool = lrn and take(SpatialNorm), take(nn.MaxPool2d)
        relu_last = pool and take(nn.ReLU)
        if layers or (spatial and not pool) or (lrn and lrn.size != 5):
            return None
        if pool and (pool.stride, pool.padding, pool.dilation, pool.ceil_mode) != (2, 0, 1, False):
            return None
        return cls(
            relu_first=bool(relu_first),
            **({"columns": lrn.columns, "k": lrn.k, "lrn_alpha": lrn.alpha} if lrn else {}),
            spatial_alpha=spatial.alpha if spatial else 0.0,
            pool=pool.kernel_size if pool else 0,
            relu_last=bool(relu_last),
        )


class FusedBlock(nn.Module):
    """Adds the convolution's bias too, which saves a pass over the maps in each direction."""

    def __init__(self, spec: BlockSpec, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.spec = spec
        self._convolution = (convolution,)  # in a tuple, or the state dict would list it again

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = _Fused.apply(x, self._convolution[0].bias, self.spec)
        return output

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={each}" for key, each in vars(self.spec).items() if each)


def fuse(
    convolution: nn.Conv2d, block: Block, sides: tuple[int, ...], dtype: torch.dtype
) -> FusedBlock:
    """Fuse a block that has a spec, once the kernels have matched it on maps of these sides."""
    spec, channels, device = (
        BlockSpec.of(block),
        convolution.out_channels,
        convolution.weight.device,
    )
    assert spec
    # A stand-in has the bias, since the real one may be zero or frozen.
    stand_in = nn.Conv2d(1, channels, 1, device="meta")
    stand_in.bias = bias = nn.Parameter(torch.linspace(-1, 1, channels, device=device))
    check_block(FusedBlock(spec, stand_in), block, (2, channels, *sides), device, dtype, bias)
    return FusedBlock(spec, convolution)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor, spec: BlockSpec) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        _, channels, side, _ = x.shape
        output = normalised = _maps(x, side)
        _launch("normalise", x, x, bias, normalised, **_lrn_arguments(spec, channels))
        winners = scales = pulls = None
        if spec.pool:
            pooled = (side - spec.pool) // 2 + 1
            output, winners = _maps(x, pooled), _maps(x, pooled, torch.int8)
            if spec.spatial_alpha:
                scales, pulls = (_maps(x, pooled, _with_range(x.dtype)) for _ in range(2))
            _launch(
                "pool",
                output,
                *(normalised, output, winners, scales, pulls),
                alpha=spec.spatial_alpha,
                SIDE=side,
                POOL=spec.pool,
                SPATIAL=bool(spec.spatial_alpha),
                RELU=spec.relu_last,
            )
        ctx.save_for_backward(x, bias, winners, scales, pulls)
        ctx.spec = spec
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, bias, winners, scales, pulls = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        _, channels, side, _ = x.shape
        window = {"SIDE": side, "POOL": ctx.spec.pool}
        terms = None
        if pulls is not None:
            terms = _maps(x, side, pulls.dtype)
            _launch("spread_pulls", x, gradient, winners, pulls, terms, **window)
        slopes = _maps(x, side)
        bias_sums = bias.new_empty(ceil(_pixels(x) / _rows("backward", x)), channels)
        _launch(
            "backward",
            x,
            *(x, bias, gradient, winners, scales, terms, slopes, bias_sums),
            SPATIAL=terms is not None,
            **window,
            **_lrn_arguments(ctx.spec, channels),
        )
        return slopes, bias_sums.sum(0), None


def _lrn_arguments(spec: BlockSpec, channels: int) -> dict[str, Any]:
    column = channels // spec.columns if spec.columns else 0
    return {
        "k": spec.k,
        "alpha": spec.lrn_alpha,
        "COLUMN": column,
        "RELU": spec.relu_first,
    }


def _launch(name: str, maps: Tensor, *tensors: Tensor | None, **arguments: Any) -> None:
    """Run a kernel over the pixels and channels of `maps`."""
    from alexnet.kernels import triton_kernels

    channels, rows, (_, tile, warps) = maps.shape[1], _rows(name, maps), TILES[name]
    step = tile = min(tile, _power_of_two(channels))
    if (column := arguments.get("COLUMN")) is not None:
        # A tile holds whole columns, or else overlaps its neighbours.
        halo = HALO if column > tile else 0
        step = tile - 2 * halo if halo else tile - tile % (column or 1)
        group = 16 // maps.element_size()  # the channels of a thread's widest load
        arguments |= {"STEP": step, "HALO": halo, "GROUP": gcd(group, column, halo, tile)}
    grid = (ceil(_pixels(maps) / rows) * ceil(channels / step),)
    getattr(triton_kernels, name)[grid](
        *tensors,
        _pixels(maps),
        CHANNELS=channels,
        ROWS=rows,
        TILE=tile,
        num_warps=warps,
        enable_fp_fusion=True,  # Triton 3.10 no longer fuses multiply-adds by default
        **arguments,
    )


def _rows(name: str, maps: Tensor) -> int:
    return min(INTERPRETED_ROWS, _power_of_two(_pixels(maps))) if maps.is_cpu else TILES[name][0]


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _pixels(maps: Tensor) -> int:
    return maps.numel() // maps.shape[1]


def _maps(like: Tensor, side: int, dtype: torch.dtype | None = None) -> Tensor:
    return like.new_empty((len(like), side, side, like.shape[1]), dtype=dtype).permute(0, 3, 1, 2)


def _with_range(dtype: torch.dtype) -> torch.dtype:
    """The spatial norm's terms are too small for fp16."""
    return torch.float32 if dtype == torch.float16 else dtype
