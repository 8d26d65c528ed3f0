"""`python -m alexnet.convert`: torchvision's or Caffe's trained AlexNet as a checkpoint."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from alexnet import cli
from alexnet.console import one_line
from alexnet.errors import UserError, require
from alexnet.inference.foreign import convert
from alexnet.training.checkpoint import Checkpoint


@dataclass
class ConvertConfig:
    source: str
    output: str

    def __post_init__(self) -> None:
        require(
            self.output.endswith(".pt"), f"output={self.output} must name a file ending in .pt."
        )


def main(raw: DictConfig) -> None:
    config = cli.structured(ConvertConfig, raw)
    output = Path(config.output).expanduser()
    require(
        not output.exists() or _is_a_conversion(output),
        f"{output} exists, and would be lost. Choose another output.",
    )
    cli.output_folder(output.parent)
    checkpoint = convert(Path(config.source).expanduser())
    checkpoint.save(output)
    parameters = sum(each.numel() for each in checkpoint.model.values())
    print(one_line(f"{checkpoint.describe()}: {parameters:,} parameters, ImageNet's classes."))
    print(f"Saved in {output}")


def _is_a_conversion(path: Path) -> bool:
    with suppress(UserError):
        return "converted_from" in Checkpoint.load(path).config
    return False


if __name__ == "__main__":
    cli.run(main, "convert")
