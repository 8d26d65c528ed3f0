"""`python -m alexnet.export`: a checkpoint as safetensors, ONNX or int8 ONNX."""

from pathlib import Path
from typing import Annotated, Literal

from omegaconf import DictConfig
from pydantic import Field

from alexnet.config import cli
from alexnet.config.keys import refuse_unused
from alexnet.data.config import whole_path
from alexnet.data.seen import training_sets
from alexnet.inference.exporting import FILES, export
from alexnet.inference.its_data import data_for
from alexnet.inference.scored_images import open_scored
from alexnet.inference.sharing import model_card, shared_config
from alexnet.reports.tables import table
from alexnet.runs.checkpoint import Checkpoint, checkpoint_file
from alexnet.settings.fields import PathText, settings
from alexnet.system.console import one_line
from alexnet.system.files import outputs, write_json, write_text
from alexnet.system.machine import describe_machine

HEADINGS = {
    "largest_logit_difference": ("Logits off by", ".1e"),
    "top1_error": ("Top-1 error %", ".2f"),
    "top5_error": ("Top-5 error %", ".2f"),
    "images_per_second": ("Images/s", ".0f"),
}


@settings
class ExportConfig:
    checkpoint: PathText
    formats: Annotated[list[Literal["safetensors", "onnx", "int8"]], Field(min_length=1)]
    output: PathText | None


def main(raw: DictConfig) -> None:
    config = cli.structured(ExportConfig, raw)
    checkpoint = Checkpoint.load(config.checkpoint)
    checkpoint.require_no_transform()
    cache_folder = whole_path(str(raw.data.cache_dir))
    checkpoint.trained_on = training_sets(checkpoint, cache_folder)  # while their pack is at hand
    formats, dataset = set(config.formats), None
    if "int8" in formats:
        formats.add("onnx")
        dataset = open_scored(data_for(raw, checkpoint), [checkpoint])
    else:
        data_keys = [key for key in cli.given() if key.partition(".")[0] == "data"]
        refuse_unused(cli.given(), dict.fromkeys(data_keys, "only int8 is measured on images"))
    beside = f"{Path(checkpoint_file(config.checkpoint)).with_suffix('')}-export"
    output = cli.output_folder(config.output or beside)
    with outputs(output, ["export.json", "config.json", "README.md", *FILES.values()]) as drafts:
        files = export(checkpoint, formats, dataset, drafts)
        record = {"files": files, "machine": describe_machine(), "net": checkpoint.describe()}
        write_json(drafts / "export.json", record)
        write_json(drafts / "config.json", shared_config(checkpoint))
        write_text(drafts / "README.md", model_card(checkpoint, files))
    rows = [
        {"File": name, "MB": f"{each['bytes'] / 1e6:.1f}"}
        | {
            title: format(each[key], style)
            for key, (title, style) in HEADINGS.items()
            if key in each
        }
        for name, each in files.items()
    ]
    print(f"{one_line(checkpoint.describe())}\n\n{table(rows)}")
    if dataset:
        print(f"\nErrors on 1 view of {dataset.description}")
    print(f"\nSaved in {output}")


if __name__ == "__main__":
    cli.run(main, "export")
