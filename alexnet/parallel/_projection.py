"""How long a measured step would take over a link of another rate."""

from collections.abc import Mapping

import torch

from alexnet.model.config import ModelConfig
from alexnet.parallel._grid import Grid
from alexnet.parallel._sizes import layer_sizes
from alexnet.parallel.costs import _costs


def project_step(
    grid: Grid,
    model: ModelConfig,
    batch_size: int,
    classes: int,
    dtype: torch.dtype,
    step_ms: Mapping[str, float],
    rate: float,
) -> float:
    """In ms, from the first rank's `step_ms`. Each rank sends `rate` bytes a second."""
    costs = _costs(grid, model, batch_size, classes, dtype).ranks
    exchanging = 1000 * max(each.activation_bytes_sent for each in costs) / rate
    summing = 1000 * max(each.gradient_bytes_sent for each in costs) / rate
    step = sum(step_ms.values())
    if grid.cuts:
        # The stages keep their waiting, which no link would end. Each micro-batch's way there and
        # back hides behind the work on the next, if that lasts long enough.
        count = grid.micro_batches
        return max(step + 2 * exchanging / count, exchanging + 2 * step / (count + 1)) + summing

    # A layer waits for its exchange, but a gradient is summed while the backward pass goes on.
    layers, held = layer_sizes(model, classes), costs[0].parameters
    summed = {name: held[name] * (grid.count(grid.division(name).batch) > 1) for name in layers}
    passed = link_free = 0.0
    for name, layer in reversed(layers.items()):
        passed += step_ms["backward"] * layer.flops / sum(each.flops for each in layers.values())
        link_free = max(link_free, passed) + summing * summed[name] / max(sum(summed.values()), 1)
    return step - step_ms["communication"] + exchanging + link_free - passed
