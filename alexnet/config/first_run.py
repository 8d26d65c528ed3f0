"""A command that says nothing about the net, the data or the recipe runs `experiment=first`."""

from collections.abc import Collection

OVERRIDE = "experiment=first"
OPENING = (
    f"No net, data or recipe is named, so this is {OVERRIDE}: a small AlexNet on generated images."
)
NEXT_STEPS = """
Next, on a tiny subset of your own photographs, which need a folder for each class:
  python -m alexnet.{command} experiment=subset data.root=FOLDER
Or the 2012 run on the whole of ImageNet, which needs GPUs:
  python -m alexnet.{command} experiment=imagenet data.root=FOLDER"""

_SHAPING = (
    *("experiment", "ablation", "model", "recipe", "data", "train.init_from"),
    *("hydra.searchpath", "hydra.sweeper.params"),  # these may bring any of the others
    "sweep",  # with which `compare` trains nothing
)
_NOT_SHAPING = {"data.cache_dir", "data.workers", "data.verify"}


def is_first_run(command: str, typed: Collection[str]) -> bool:
    """`typed` are the groups and keys on the command line."""
    keys = set(typed) - _NOT_SHAPING
    is_shaped = any(f"{key}.".startswith(f"{each}.") for key in keys for each in _SHAPING)
    return command in ("train", "compare", "prepare") and not is_shaped
