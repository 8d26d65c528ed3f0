"""`python -m alexnet.export`: a checkpoint as safetensors, ONNX or int8 ONNX."""

from pathlib import Path

from omegaconf import DictConfig, ListConfig

from alexnet import cli
from alexnet.checkpoint import Checkpoint
from alexnet.console import one_line
from alexnet.errors import UserError
from alexnet.files import write_json, write_text
from alexnet.inference.exporting import FILES, ExportConfig, export
from alexnet.inference.its_data import describe_no_data, with_its_data
from alexnet.inference.sharing import model_card, shared_config
from alexnet.machine import describe_machine
from alexnet.outputs import own_files
from alexnet.reports.tables import plain_table

COLUMNS = {
    "largest_logit_difference": ("Logits off by", ".1e"),
    "top1_error": ("Top-1 error %", ".2f"),
    "top5_error": ("Top-5 error %", ".2f"),
    "images_per_second": ("Images/s", ".0f"),
}


def main(raw: DictConfig) -> None:
    checkpoint = Checkpoint.load(str(raw.checkpoint))
    needs_images = isinstance(raw.formats, ListConfig) and "int8" in raw.formats
    if not needs_images:
        raw.data.name = "folder"  # so that data.root, though unused, is no mistake
        config = cli.structured(ExportConfig, raw)
    elif found := with_its_data(ExportConfig, raw, checkpoint):
        config = found
    else:
        raise UserError(f"int8 is measured on images, and {describe_no_data(raw.checkpoint)}")
    output = cli.output_folder(config.output or f"{Path(config.checkpoint).with_suffix('')}-export")
    names = ["export.json", "config.json", "README.md", *map(FILES.__getitem__, config.all_formats)]
    with own_files(output, names):
        files = export(config, checkpoint, output)
        record = {"files": files, "machine": describe_machine(), "net": checkpoint.describe()}
        write_json(output / "export.json", record)
        write_json(output / "config.json", shared_config(checkpoint))
        write_text(output / "README.md", model_card(checkpoint, files))
    rows = [
        {"File": name, "MB": f"{each['bytes'] / 1e6:.1f}"}
        | {
            title: format(each[key], style)
            for key, (title, style) in COLUMNS.items()
            if key in each
        }
        for name, each in files.items()
    ]
    print(f"{one_line(checkpoint.describe())}\n\n{plain_table(rows)}")
    for data in {each["data"] for each in files.values() if "data" in each}:
        print(f"\nErrors on 1 view of {data}")
    print(f"\nSaved in {output}")


if __name__ == "__main__":
    cli.run(main, "export")
