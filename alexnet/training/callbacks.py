"""The moments at which the `Trainer` lets loggers, checkpoints and guards act."""

from contextlib import AbstractContextManager, nullcontext

from alexnet.training.checkpoint import Checkpoint
from alexnet.training.records import Step, Validation


class Callback:
    """Override what you need. A callback runs on each rank whose `Trainer.fit` was given it."""

    def running(self) -> AbstractContextManager[object]:
        """A context that is open for as long as the trainer fits."""
        return nullcontext()

    def on_step_launched(self) -> None:
        """A GPU is still busy with the step, so the host's work here costs no time."""

    def on_step_end(self, record: Step) -> None:
        """The step's loss is known. On a GPU that happens for 20 steps at a time."""

    def on_pause(self) -> None:
        """The device has caught up, and all losses are logged. The run can be saved here."""

    def on_validation_batch_end(self) -> None:
        """The run can be saved here too."""

    def on_validation_end(self, record: Validation) -> None:
        """An epoch has ended, or the run's last step, and the net has been scored."""

    def on_save(self, checkpoint: Checkpoint) -> None:
        """The checkpoint is about to be written. Only the first rank's holds the tensors."""
