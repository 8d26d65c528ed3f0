"""The moments at which the `Trainer` lets loggers, checkpoints and guards act."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from alexnet.checkpoint import Checkpoint
from alexnet.errors import require
from alexnet.records import Step, Validation


class Callback:
    """Override what you need.

    `alexnet.fit` calls `on_step_end` and `on_epoch_end`, once each and in the caller's process.
    The other methods serve a callback that is given to `Trainer.fit`, and run on its rank.
    """

    def on_step_end(self, record: Step) -> None:
        """`record` has `step`, `loss` and `lr`. On a GPU, they come 20 steps at a time."""

    def on_epoch_end(self, record: Validation) -> bool | None:
        """`record` has `epoch`, `top1_error` and `top5_error`. True stops the run, saved."""
        return None

    def running(self) -> AbstractContextManager[object]:
        """A context that is open for as long as the trainer fits."""
        return nullcontext()

    def on_step_launched(self) -> None:
        """A GPU is still busy with the step, so the host's work here costs no time."""

    def on_pause(self) -> None:
        """The device has caught up, and all losses are logged. The run can be saved here."""

    def on_validation_batch_end(self) -> None:
        """The run can be saved here too."""

    def on_validation_end(self, record: Validation) -> None:
        """An epoch has ended, or the run's last step, and the net has been scored."""

    def on_save(self, checkpoint: Checkpoint) -> None:
        """The checkpoint is about to be written. Only the first rank's holds the tensors."""


USER_EVENTS = {"on_step_end", "on_epoch_end"}
Notify = Callable[[str, Mapping[str, Any]], bool]  # from an event and its record to "stop"


def check_user_callbacks(callbacks: Sequence[Callback]) -> None:
    require(
        isinstance(callbacks, Sequence) and all(isinstance(each, Callback) for each in callbacks),
        "callbacks must be a list of instances of alexnet.Callback.",
    )
    for kind in map(type, callbacks):
        for name in sorted({name for name in dir(kind) if name.startswith("on_")} - USER_EVENTS):
            require(
                getattr(kind, name) is getattr(Callback, name, None),
                f"fit would never call {kind.__name__}.{name}. "
                "It calls on_step_end and on_epoch_end.",
            )


def notify_user(callbacks: Sequence[Callback], event: str, record: Mapping[str, Any]) -> bool:
    answers = [getattr(each, event)(dict(record)) for each in callbacks]
    return any(answers)


class Relay(Callback):
    """Passes the first rank's events on to the user's callbacks, wherever those are."""

    def __init__(self, notify: Notify) -> None:
        self._notify = notify

    def on_step_end(self, record: Step) -> None:
        self._notify("on_step_end", record)

    def on_epoch_end(self, record: Validation) -> bool:
        return self._notify("on_epoch_end", {**record, "epoch": round(record["epoch"])})
