"""Warnings for runs that would finish without complaint, but be slower or weaker than meant."""

import logging
import math
import shutil
from pathlib import Path

import torch

from alexnet.devices import Precision, device_type
from alexnet.training.config import RunConfig
from alexnet.training.schedule import PAPER_BATCH_SIZE

logger = logging.getLogger(__name__)

PAPER_RATE = 0.01
EPOCHS_AT_CHANCE = 3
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


def warn_of_slow_arithmetic(config: RunConfig, precision: Precision) -> None:
    if precision.device.type == "cuda" and config.precision == "auto" and precision.name == "fp32":
        logger.warning(
            "This GPU has no bf16, so the run is in fp32. On a T4 or V100, precision=fp16 uses the "
            "tensor cores and is much faster; precision=fp32 accepts the slower run."
        )


def warn_if_still_at_chance(errors: list[float], chance: float) -> None:
    """`errors` has the top-1 error of each epoch. The check comes after 3, 6, 12, … of them."""
    spans, rest = divmod(len(errors), EPOCHS_AT_CHANCE)
    if not rest and spans.bit_count() == 1 and min(errors[-EPOCHS_AT_CHANCE:]) >= chance:
        logger.warning(
            f"After {len(errors)} epochs the net is no better than guessing. Check the labels in "
            "the data's plan, and lower recipe.lr. model=paper can stay at chance for long; "
            "try model.init.bias=0.1 or model=original."
        )
