"""What goes with an export: its record without the user's paths, its config and a model card."""

from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

import yaml

from alexnet.data.classes import class_name, display_some
from alexnet.data.config import PART_KEYS
from alexnet.data.seen import without_folders
from alexnet.reports.tables import markdown, table
from alexnet.runs.checkpoint import Checkpoint
from alexnet.settings.fields import CONF

FRONT_MATTER = "---\nlibrary_name: alexnet\npipeline_tag: image-classification\n---"
USAGE = {
    "alexnet.safetensors": """\
import alexnet

print(alexnet.Classifier("alexnet.safetensors").predict("photo.jpg"))""",
    "alexnet.onnx": """\
import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

with open("config.json") as file:
    config = json.load(file)
size, crop = config["model"]["image_size"], config["model"]["crop_size"]
image = ImageOps.exif_transpose(Image.open("photo.jpg")).convert("RGB")
width, height = (size * side // min(image.size) for side in image.size)
left, top = round((width - size) / 2), round((height - size) / 2)
image = image.resize((width, height), Image.Resampling.BILINEAR)
square = image.crop((left, top, left + size, top + size))
start = (size - crop) // 2
pixels = np.array(square)[None, start : start + crop, start : start + crop]

(logits,) = onnxruntime.InferenceSession("alexnet.onnx").run(None, {"pixels": pixels})[0]
odds = np.exp(logits - logits.max())
print(config["class_names"][odds.argmax()], odds.max() / odds.sum())""",
}


def without_paths(saved: Checkpoint) -> Checkpoint:
    """Drop the user's paths. The `data` keys that choose images within a root stay."""
    config = dict(saved.config)
    if keys := dict(config.get("data", {})):
        for part in PART_KEYS:
            if not (keys.get("root", True) and _stays_within_a_root(str(keys.get(part)))):
                keys[part] = None
        if isinstance(keys["classes"], str):  # a file
            keys["classes"] = saved.classes
        if keys["url"] not in preset_urls():
            keys["url"] = keys["md5"] = None
        config["data"] = {k: each for k, each in keys.items() if k not in ("root", "cache_dir")}
    data = {key: each for key, each in saved.data.items() if key != "working_dir"}
    trained_on = saved.trained_on and without_folders(saved.trained_on)
    return replace(saved, config=config, data=data, trained_on=trained_on)


def _stays_within_a_root(text: str) -> bool:
    path = PureWindowsPath(text)  # which reads both kinds of slash
    return not (path.anchor or text.startswith("~") or ".." in path.parts)


def preset_urls() -> set[str | None]:
    presets = (yaml.safe_load(path.read_text("utf-8")) for path in CONF.glob("data/*.yaml"))
    return {None, *(each.get("url") for each in presets)}


def shared_config(saved: Checkpoint) -> dict[str, Any]:
    """The content of `config.json`."""
    return {
        "library_name": "alexnet",
        "net": saved.describe(),
        "model": saved.model_config.to_dict(),
        "preprocessing": describe_preprocessing(saved),
        "classes": saved.classes,
        "class_names": [class_name(each) for each in saved.classes],
    }


def describe_preprocessing(saved: Checkpoint) -> str:
    model = saved.model_config
    return (
        f"Scale the RGB image (0-255) to a short side of {model.image_size}, bilinearly, and "
        f"take the central {model.crop_size}×{model.crop_size} crop."
    )


def model_card(saved: Checkpoint, files: dict[str, dict[str, Any]]) -> str:
    """`README.md`, in the Hugging Face Hub's form. `files` is what `export` returned."""
    rows = [{"File": name, "MB": f"{each['bytes'] / 1e6:.1f}"} for name, each in files.items()]
    parts = [
        FRONT_MATTER,
        "# A CIFAR-10 net of AlexNet's authors" if saved.model_config.layers else "# AlexNet",
        markdown(f"This is {saved.describe()}."),
        markdown(f"It has {len(saved.classes):,} classes: {display_some(saved.classes)}.")
        + " `config.json` lists them in the order of the outputs.",
    ]
    if saved.history:
        latest = saved.history[-1]
        parts.append(
            f"At step {latest['step']:,}, its top-1 error was {latest['top1_error']:.2f}% and its "
            f"top-5 error {latest['top5_error']:.2f}%, on the central crops of the run's "
            f"{latest['images']:,} validation images."
        )
    parts += [
        "## Use",
        table(rows, "markdown"),
        f"{describe_preprocessing(saved)} Subtract the mean image, which the safetensors file "
        "holds as `mean`. An ONNX graph subtracts it itself.",
        *(f"```python\n{code}\n```" for name, code in USAGE.items() if name in files),
        "## Terms",
        "The terms of the training images, and of any weights that this net started from, may "
        "limit its use. The alexnet library's licence covers only its code.",
    ]
    return "\n\n".join(parts) + "\n"
