"""What no trial can promise of the user's code on several ranks is watched in the real steps."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

from alexnet.custom.fingerprints import weights_fingerprint
from alexnet.errors import require
from alexnet.model.tracing import DRAWS_AT_RANDOM
from alexnet.parallel.context import ParallelContext
from alexnet.seeds import watching_draws

STOPPED = "The run has stopped, since it would no longer equal that of one process:"


def refuse_draws(net: nn.Module, context: ParallelContext) -> None:
    """Stop a net that draws random numbers: each rank's images would get the same ones."""
    trace, watch = context.plan.trace, ExitStack()
    if trace.is_built_in or not any(each.batch_axes for each in context.plan.layers):
        return
    # The draws that were seen before the run have been tried, and do not depend on the images.
    harmless = {"random", "numpy"} if trace.draws_from_numpy else {"random"}

    @contextmanager
    def watching() -> Iterator[None]:
        with watching_draws(context.ranks.device) as drawn_from:
            yield
        require(drawn_from <= harmless, f"{STOPPED} {DRAWS_AT_RANDOM}.\nUse parallel=single.")

    net.register_forward_pre_hook(lambda *_: watch.enter_context(watching()), prepend=True)
    net.register_forward_hook(lambda *_: watch.close())


def require_equal_replicas(net: nn.Module, context: ParallelContext) -> None:
    """All ranks must call this together. It checks the ranks that each hold the whole net."""
    plan = context.plan
    is_whole = not (plan.cuts or any(each.shards for each in plan.tensors.values()))
    if plan.size > 1 and is_whole and not plan.trace.is_built_in:
        first, *others = context.ranks.all_gather_object(weights_fingerprint(net.state_dict()))
        require(
            all(each == first for each in others),
            f"{STOPPED} the ranks' copies of the net have drifted apart, as when a layer keeps "
            "statistics of its own images.\nUse parallel=single.",
        )
