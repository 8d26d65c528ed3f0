"""`python -m alexnet.export`: a checkpoint as safetensors, ONNX or int8 ONNX."""

from pathlib import Path

from omegaconf import DictConfig

from alexnet import cli
from alexnet.files import write_json
from alexnet.inference.exporting import ExportConfig, export
from alexnet.reporting.machine import describe_machine
from alexnet.reporting.tables import plain_table
from alexnet.training.checkpoint import Checkpoint

COLUMNS = {
    "largest_logit_difference": ("Logits off by", ".1e"),
    "top1_error": ("Top-1 error %", ".2f"),
    "top5_error": ("Top-5 error %", ".2f"),
    "images_per_second": ("Images/s", ".0f"),
}


def main(raw: DictConfig) -> None:
    config = cli.structured(ExportConfig, raw)
    checkpoint = Checkpoint.load(config.checkpoint)
    output = cli.output_folder(config.output or f"{Path(config.checkpoint).with_suffix('')}-export")
    files = export(config, checkpoint, output)
    write_json(output / "export.json", {"files": files, "machine": describe_machine()})
    rows = [
        {"File": name, "MB": f"{each['bytes'] / 1e6:.1f}"}
        | {
            title: format(each[key], style)
            for key, (title, style) in COLUMNS.items()
            if key in each
        }
        for name, each in files.items()
    ]
    print(plain_table(rows))
    for data in {each["data"] for each in files.values() if "data" in each}:
        print(f"\nErrors on 1 view of {data}")
    print(f"\nSaved in {output}")


if __name__ == "__main__":
    cli.run(main, "export")
