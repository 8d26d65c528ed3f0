"""Warnings for runs that would finish without complaint, but be slower or weaker than meant."""

import logging
import math
import shutil
from pathlib import Path

import torch

from alexnet.runs.records import Validation
from alexnet.system.devices import device_type
from alexnet.training.config import RunConfig
from alexnet.training.schedule import PAPER_BATCH_SIZE

logger = logging.getLogger(__name__)

PAPER_RATE = 0.01
EPOCHS_AT_CHANCE = 3
FEWEST_STEPS = 200  # the nets here stay near chance for up to about so many steps from their start
DRIVER_FILE = Path("/dev/nvidiactl")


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


def warn_of_too_few_steps(config: RunConfig, images: int) -> None:
    """For a net that starts from random weights. `train.max_steps` cuts a run short on purpose."""
    steps = config.train.epochs * config.train.steps_per_epoch(images)
    if steps < FEWEST_STEPS and config.train.max_steps is None:
        logger.warning(
            f"This run's {steps} steps may be too few to learn anything. "
            + _more_steps(config, images)
        )


def warn_if_at_chance(
    config: RunConfig, history: list[Validation], chance: float, images: int, is_last: bool
) -> None:
    """At a run's end, and after 3, 6, 12, … epochs if it has had the steps to learn by then."""
    latest = history[-1]
    spans, rest = divmod(latest["epoch"], EPOCHS_AT_CHANCE)
    is_due = not rest and int(spans).bit_count() == 1 and latest["step"] >= FEWEST_STEPS
    judged = [latest] if is_last else history[-EPOCHS_AT_CHANCE:]
    if (is_last or is_due) and min(each["top1_error"] for each in judged) >= chance:
        logger.warning(
            f"After {latest['step']:,} steps the net is no better than guessing. "
            + _likeliest_cause(config, history, chance, images)
        )


def _likeliest_cause(
    config: RunConfig, history: list[Validation], chance: float, images: int
) -> str:
    latest, model, rate = history[-1], config.model, config.recipe.lr
    guessing = -math.log(1 - chance / 100)  # about the loss of a net that guesses
    if latest.get("train_top1_error", 100) < 0.7 * chance:
        return (
            f"It has learnt its {images:,} training images, so those are too few, or the "
            "validation images or their labels are unlike them. Check the data's plan."
        )
    if max(each["loss"] for each in history) > 10 * (guessing + 1):
        return f"Its loss has shot up, so the rate is too high. Lower recipe.lr={rate:g}."
    if latest["step"] < FEWEST_STEPS:
        remedy = _more_steps(config, images)
        if latest["epoch"] < config.train.epochs:
            remedy = "Raise train.max_steps, or leave it out."
        return f"Most likely those are too few steps. {remedy}"
    if rate < PAPER_RATE / 100:
        return f"Most likely the rate is too low. Raise recipe.lr={rate:g}."
    if not model.layers and model.init.upper_conv_std <= 0.01 and model.init.bias >= 1:
        return (
            "The paper's initial weights can keep it there for long. Try model.init.bias=0.1, or "
            "the authors' model.init.upper_conv_std=0.03."
        )
    return (
        f"Most likely the rate is too high for these images, so lower recipe.lr={rate:g}. "
        "Otherwise, check the labels in the data's plan."
    )


def _more_steps(config: RunConfig, images: int) -> str:
    epochs = math.ceil(FEWEST_STEPS / config.train.steps_per_epoch(images))
    return (
        f"A net often needs {FEWEST_STEPS}, which takes train.epochs={epochs} in a new run, a "
        "smaller train.batch_size, or more images."
    )
