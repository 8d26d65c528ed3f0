"""`python -m alexnet.convert`: torchvision's or Caffe's trained AlexNet as a checkpoint."""

from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from alexnet.config import cli
from alexnet.data.classes import display_some
from alexnet.errors import UserError, require
from alexnet.foreign import read_foreign
from alexnet.runs.checkpoint import Checkpoint
from alexnet.settings.fields import PathText, settings
from alexnet.system.console import one_line
from alexnet.system.files import outputs


@settings
class ConvertConfig:
    source: PathText
    output: PathText
    classes: PathText | None
    key: str | None

    def __post_init__(self) -> None:
        require(
            self.output.endswith(".pt"), f"output={self.output} must name a file ending in .pt."
        )


def main(raw: DictConfig) -> None:
    config = cli.structured(ConvertConfig, raw)
    output = Path(config.output).expanduser()
    classes = _read_classes(Path(config.classes).expanduser()) if config.classes else None
    with outputs(output.parent, [output.name], _is_a_conversion) as drafts:
        checkpoint = Checkpoint.of_weights(**read_foreign(config.source, classes, config.key))
        checkpoint.save(drafts / output.name)
    parameters = sum(each.numel() for each in checkpoint.model.values())
    print(one_line(f"{checkpoint.describe()}: {parameters:,} parameters."))
    print(one_line(f"Its {len(checkpoint.classes):,} classes: {display_some(checkpoint.classes)}."))
    if not classes:
        print("classes=FILE gives them other names, from a file with one on each line.")
    print(f"Saved in {output}")


def _read_classes(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
    return [line.strip() for line in lines if line.strip()]


def _is_a_conversion(path: Path) -> bool:
    with suppress(UserError):
        return "converted_from" in Checkpoint.load(path).config
    return False


if __name__ == "__main__":
    cli.run(main, "convert")
