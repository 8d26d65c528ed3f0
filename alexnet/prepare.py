"""Resize a data set once, into the pack that training reads: python -m alexnet.prepare."""

from omegaconf import DictConfig

from alexnet import cli
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.errors import require
from alexnet.inherited_keys import take_model


def main(config: DictConfig) -> None:
    take_model(config)
    size = config.model.image_size
    require(isinstance(size, int) and size > 0, f"model.image_size={size} must be at least 1.")
    data = cli.structured(DataConfig, config.data)
    dataset = open_dataset(data, size, training=not config.val_only)
    print(dataset.description)
    print(f"The pack is ready in {dataset.folder}")


if __name__ == "__main__":
    cli.run(main, "prepare")
