"""Resize a data set once, into the pack that training reads: python -m alexnet.prepare."""

from omegaconf import DictConfig

from alexnet.config import cli
from alexnet.config.runs import RunHooks
from alexnet.data.dataset import open_dataset
from alexnet.training.config import RunConfig


def main(config: DictConfig) -> None:
    config.model.crop_size = config.model.image_size  # a pack holds the uncropped images
    run = cli.structured(RunConfig, config)
    dataset = open_dataset(run.data, run.model.image_size, training=not config.val_only)
    print(dataset.description)
    print(f"The pack is ready in {dataset.folder}")


HOOKS = RunHooks()

if __name__ == "__main__":
    cli.run(main, "prepare", HOOKS)
