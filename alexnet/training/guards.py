"""Guards against runs that would finish without complaint, and be worse or slower than meant."""

import logging
import math
import shutil
from pathlib import Path

import torch
from torch import nn

from alexnet.devices import device_type
from alexnet.errors import Diverged
from alexnet.kernels.acceleration import describe_kernels
from alexnet.model.layers import Block
from alexnet.model.normalisation import LocalResponseNorm
from alexnet.parallel.plan import Plan
from alexnet.records import Step, Validation
from alexnet.training.callbacks import Callback
from alexnet.training.config import RunConfig
from alexnet.training.metrics import error_at_chance
from alexnet.training.schedule import PAPER_BATCH_SIZE, Schedule, ScheduleState
from alexnet.training.trainer import Trainer

logger = logging.getLogger(__name__)

PAPER_RATE = 0.01
EPOCHS_AT_CHANCE = 3
DRIVER_FILE = Path("/dev/nvidiactl")


def announce_schedule(config: RunConfig, steps_per_epoch: int, saved: ScheduleState | None) -> None:
    train = config.train
    planned = Schedule.plan(config.recipe, train.epochs, steps_per_epoch, train.batch_size)
    schedule = Schedule(config.recipe, saved) if saved else planned
    logger.info(f"Schedule: {train.epochs} epochs; {schedule.describe(steps_per_epoch)}.")
    if schedule.milestones() != planned.milestones():
        logger.warning(
            f"This run's milestones were fixed at its first start, for another length than "
            f"train.epochs={train.epochs}, and stay where the schedule above has them. Epochs past "
            f"them keep the last settings. A new run would have: "
            f"{planned.describe(steps_per_epoch)}.\n"
            "For that, use a new run_dir. To try a run out, give it its whole train.epochs and "
            "stop it with train.max_steps, which leaves the schedule alone."
        )


def warn_of_an_unscaled_rate(config: RunConfig) -> None:
    recipe, size = config.recipe, config.train.batch_size
    ratio = size / PAPER_BATCH_SIZE
    if recipe.scale_lr or not recipe.lr or 0.5 < ratio < 2:
        return
    # A rate that lies nearer to the scaled one than to the paper's has been scaled by hand.
    if math.log(recipe.lr / PAPER_RATE) / math.log(ratio) < 0.5:
        logger.warning(
            f"train.batch_size={size} is far from the {PAPER_BATCH_SIZE} that the recipe's rates "
            f"were chosen for. recipe.scale_lr=true multiplies them by {ratio:g}."
        )


def warn_of_idle_gpus(config: RunConfig, ranks: int) -> None:
    gpus = torch.cuda.device_count()
    if device_type(config.device) == "cuda":
        if ranks < gpus and config.parallel.name != "auto":  # which gives its own reason
            logger.warning(
                f"This run uses {ranks} of {gpus} GPUs. parallel=auto chooses a way to use more, "
                "and CUDA_VISIBLE_DEVICES hides those that are meant to stay free."
            )
    elif config.device == "auto" and (DRIVER_FILE.exists() or shutil.which("nvidia-smi")):
        logger.warning(
            "This machine has an NVIDIA driver, but PyTorch sees no GPU, so the run is on the CPU. "
            "python -m alexnet.doctor finds out why; device=cpu accepts it."
        )


def warn_of_a_slow_gpu_path(config: RunConfig, net: nn.Module, precision: str) -> None:
    """Call this for a run on a GPU. A slow path that a key asks for brings no warning."""
    if config.precision == "auto" and precision == "fp32":
        logger.warning(
            "This GPU has no bf16, so the run is in fp32. On a T4 or V100, precision=fp16 uses the "
            "tensor cores and is much faster; precision=fp32 accepts the slower run."
        )
    unfused = [
        name.removeprefix("after_")
        for name, stage in net.named_modules()
        if isinstance(stage, Block)
        and name.rpartition(".")[0] not in describe_kernels(net)
        and any(isinstance(layer, LocalResponseNorm) for layer in stage.children())
    ]
    if unfused and config.train.kernels != "plain" and precision != "fp64":
        remedy = (
            "python -m alexnet.doctor finds out why the Triton kernels do not run"
            if config.model.activation == "relu"
            else "The Triton kernels cover only ReLU, so try train.compile=true"
        )
        logger.warning(
            f"The normalisation after {' and '.join(unfused)} is not fused, which makes a GPU "
            f"several times slower. {remedy}; train.kernels=plain accepts the slower run."
        )


def warn_of_a_changed_result(plan: Plan) -> None:
    """A strategy changes nothing but rounding, except for these kinds of net."""
    trace, name = plan.trace, f"parallel={plan.strategy.name}"
    divided = [each.layer for each in plan.layers if each.batch_axes or plan.micro_batches > 1]
    norms = {layer.name: layer for layer in divided if layer.is_batch_norm}
    if norms or (divided and trace.mixes_images and trace.obstacle):
        what = ", ".join(map(str, norms.values())) or "The net"
        logger.warning(
            f"{what} will take batch statistics over only a part of each batch, so {name} gives "
            "other results than parallel=single."
        )
    if divided and trace.draws_at_random:
        logger.warning(
            f"The net draws random numbers outside its nn.Dropout layers, so {name} gives other "
            "results than parallel=single, as another seed would."
        )


class DivergenceGuard(Callback):
    """Stops a run whose loss is no longer finite."""

    def on_step_end(self, record: Step) -> None:
        require_finite(record["loss"], "The loss", record["step"])

    def on_validation_end(self, record: Validation) -> None:
        require_finite(record["loss"], "The validation loss", record["step"])


def require_finite(loss: float, title: str, step: int) -> None:
    if not math.isfinite(loss):
        raise diverged(f"{title} is {loss} at step {step}")


def diverged(what: str) -> Diverged:
    return Diverged(
        f"{what}, so the run has stopped.\n"
        "In a new run_dir, lower recipe.lr, or warm it up with recipe.scale_lr=true; "
        "in place of precision=fp16, use bf16 or fp32."
    )


class ChanceGuard(Callback):
    """Warns of a net that only guesses, and again whenever the number of epochs has doubled."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_validation_end(self, record: Validation) -> None:
        trainer = self._trainer
        if trainer.at_epoch_end:
            errors = [each["top1_error"] for each in trainer.history if each["epoch"].is_integer()]
            warn_if_still_at_chance(errors, error_at_chance(trainer.dataset.val.labels))


def warn_if_still_at_chance(errors: list[float], chance: float) -> None:
    """`errors` has the top-1 error of each epoch."""
    spans, rest = divmod(len(errors), EPOCHS_AT_CHANCE)
    if not rest and spans.bit_count() == 1 and min(errors[-EPOCHS_AT_CHANCE:]) >= chance:
        logger.warning(
            f"After {len(errors)} epochs the net is no better than guessing. Check the labels in "
            "the data's plan, and lower recipe.lr. model=paper can stay at chance for long; "
            "try model.init.bias=0.1 or model=original."
        )
