"""What no trial can promise of the user's code on several ranks is watched in the real steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import sqrt

import torch
from torch import Tensor, nn

from alexnet.custom.probe import weights_fingerprint
from alexnet.errors import require
from alexnet.model.tracing import DRAWS_AT_RANDOM
from alexnet.parallel.context import ParallelContext
from alexnet.seeds import watching_draws

_STOPPED = "The run has stopped, since it would no longer equal that of one process:"


@contextmanager
def refusing_draws(context: ParallelContext) -> Iterator[None]:
    """Around a forward pass. Each rank would give its own images the first rank's numbers."""
    trace = context.plan.trace
    if trace.is_built_in or not any(each.batch_axes for each in context.plan.layers):
        yield
        return
    with watching_draws(context.ranks.device) as drawn_from:
        yield
    # The draws that were seen before the run have been tried, and do not depend on the images.
    harmless = {"random", "numpy"} if trace.draws_from_numpy else {"random"}
    require(drawn_from <= harmless, f"{_STOPPED} {DRAWS_AT_RANDOM}.\nUse parallel=single.")


def require_a_plain_mean(of_micro_batches: Tensor, of_whole_batch: Tensor) -> None:
    tolerance = sqrt(torch.finfo(of_whole_batch.dtype).eps) / 10
    require(
        of_micro_batches.allclose(of_whole_batch, tolerance, tolerance, equal_nan=True),
        f"{_STOPPED} the loss of the batch is not the mean of its micro-batches' losses.\n"
        "Set parallel.micro_batches=1.",
    )


def require_equal_replicas(net: nn.Module, context: ParallelContext) -> None:
    """All ranks must call this together. It checks the ranks that each hold the whole net."""
    plan = context.plan
    is_whole = not (plan.cuts or any(each.shards for each in plan.tensors.values()))
    if plan.size > 1 and is_whole and not plan.trace.is_built_in:
        first, *others = context.ranks.all_gather_object(weights_fingerprint(net.state_dict()))
        require(
            all(each == first for each in others),
            f"{_STOPPED} the ranks' copies of the net have drifted apart, as when a layer keeps "
            "statistics of its own images.\nUse parallel=single.",
        )
