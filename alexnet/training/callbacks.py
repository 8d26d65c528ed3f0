"""The user's callbacks, and their way from a rank to the process that called `fit`."""

from collections.abc import Callable, Sequence
from typing import Any

from alexnet.errors import require
from alexnet.runs.records import StepRecord, Validation

EVENTS = "on_step_end", "on_epoch_end"


class Callback:
    """Override what you need. Each method is called in the process that called `fit`."""

    def on_step_end(self, record: StepRecord) -> None:
        """`record` has `step`, `loss` and `lr`."""

    def on_epoch_end(self, record: Validation) -> bool | None:
        """`record` has `epoch`, `top1_error` and `top5_error`. True stops the run, saved."""
        return None


def check_callbacks(callbacks: Sequence[Callback]) -> None:
    require(
        isinstance(callbacks, Sequence) and all(isinstance(each, Callback) for each in callbacks),
        "callbacks must be a list of instances of alexnet.Callback.",
    )
    for callback in callbacks:
        for name in dir(type(callback)):
            require(
                not name.startswith("on_") or name in EVENTS,
                f"fit would never call {type(callback).__name__}.{name}. "
                f"It calls {' and '.join(EVENTS)}.",
            )


def notify(callbacks: Sequence[Callback], event: str, record: Any) -> bool:
    """Call them all, and return whether any asks to stop."""
    answers = [getattr(each, event)(dict(record)) for each in callbacks]
    return any(answers)


class Relay(Callback):
    """On the first rank, it stands for the callbacks of the process that started the ranks."""

    def __init__(self, ask: Callable[[str, Any], bool]) -> None:
        self._ask = ask

    def on_step_end(self, record: StepRecord) -> None:
        self._ask("on_step_end", record)

    def on_epoch_end(self, record: Validation) -> bool:
        return self._ask("on_epoch_end", record)
