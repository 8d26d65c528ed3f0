"""The `data` keys that a command takes from a checkpoint, unless its command line has others."""

import logging
import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from alexnet import cli
from alexnet.checkpoint import Checkpoint
from alexnet.data.config import LABEL_RULES, PART_KEYS, SUBSET_KEYS, DataConfig
from alexnet.data.dataset import find_pack
from alexnet.data.download import download_path
from alexnet.data.published import published_set
from alexnet.inference.sharing import preset_urls

logger = logging.getLogger(__name__)

T = TypeVar("T")


def with_its_data(schema: type[T], raw: DictConfig, saved: Checkpoint) -> T | None:
    """A command's config, with the `data` that the net was trained on unless `data=` is given.

    None if neither the command nor the checkpoint names any.
    """
    given = cli.given()
    if "data" in given or raw.data.name != "synthetic" or not HydraConfig.initialized():
        return cli.structured(schema, raw)
    is_placed = any(raw.data[key] for key in ("root", "train", "val"))
    stored = _stored_data(saved)
    if raw.data.root:
        root = Path(raw.data.root).expanduser()
        published = published_set(stored.get("name", ""), root)
        if published and not published.find(root):  # it holds other images, or another form
            stored = {}
    if stored.get("name") == "given":  # to `fit`, in place of the `data` keys
        kept = {key: stored[key] for key in ("cache_dir", "exif_rotation") if key in stored}
        stored = {"name": "folder"} | kept | dict.fromkeys(SUBSET_KEYS)
    elif stored:
        had_whole_paths = stored.get("root", "") is None and not published_set(stored["name"])
        if "data.root" in given and had_whole_paths:
            stored |= dict.fromkeys(PART_KEYS)
    elif is_placed:
        stored = {"name": "folder"} | dict.fromkeys(SUBSET_KEYS)
    elif not saved.data["description"].startswith("synthetic"):  # the first release's exports
        return None
    raw.data.name = stored.get("name", "synthetic")
    config: Any = cli.structured(schema, raw)
    # Not through `raw`, which would read a stored "${" as an interpolation.
    taken = {key: each for key, each in stored.items() if f"data.{key}" not in given}
    config.data = replace(config.data, **taken)
    if "url" in taken and _would_download_from_elsewhere(config.data):
        logger.warning(f"To fetch {config.data.url}, give it as data.url, with data.md5.")
        return None
    name = config.data.name
    place = config.data.root or (not published_set(name) and config.data.train)
    # An export has no paths, and nor have the data sets that were passed to `fit`.
    if not is_placed and name != "synthetic" and "root" not in stored:
        if pack := find_pack(config.data, saved.model_config.image_size, saved.data):
            keys = (*PART_KEYS, *SUBSET_KEYS, "options")
            unset: dict[str, Any] = {key: None for key in keys if f"data.{key}" not in given}
            config.data = replace(config.data, name="folder", root=str(pack), **unset)
        elif name in ("folder", "imagenet"):  # the others can be downloaded
            return None
    if place and not is_placed and not _exists(Path(place)):
        logger.warning(
            f"The net's data is no longer at {place}. If it has moved, add data.root=FOLDER."
        )
    return cast(T, config)


def names_data() -> bool:
    """Whether the command line itself says where the images are."""
    return bool({"data", "data.root", "data.train", "data.val"} & set(cli.given()))


def describe_no_data(checkpoint: object) -> str:
    return (
        f"{checkpoint} does not say where its images are.\n"
        "Add data.root=FOLDER, and for the whole of ImageNet also data=imagenet."
    )


def _stored_data(saved: Checkpoint) -> dict[str, Any]:
    """The keys that choose the images, with paths that hold from any folder."""
    known = {field.name for field in fields(DataConfig)} - {"workers", "verify"}
    stored = {key: each for key, each in saved.config.get("data", {}).items() if key in known}
    if "root" not in stored:  # there are none, or they are an export's
        return stored
    started_in = Path(saved.data.get("working_dir", ""))  # the first release kept none
    parts = () if published_set(stored["name"]) else ("train", "val", "labels")  # as paths
    for key in ("cache_dir", *(("root",) if stored["root"] else parts)):
        if stored.get(key) not in (None, *LABEL_RULES) and not str(stored[key]).startswith("~"):
            there = started_in / stored[key]
            if _exists(there) or not _exists(Path(stored[key])):
                stored[key] = str(there)
    if not _exists(Path(stored["cache_dir"])):  # that of another machine
        del stored["cache_dir"]
    if isinstance(stored["classes"], str):  # a file, which may be gone
        stored["classes"] = saved.classes
    return stored


def _would_download_from_elsewhere(data: DataConfig) -> bool:
    """Whether the address is not a preset's. Someone else's file must not choose a download."""
    is_known = data.url in preset_urls()
    return not (is_known or data.root or data.train or data.val or _exists(download_path(data)))


def _exists(path: Path) -> bool:
    """Test the path up to any `*`. A folder that may not be searched counts as absent."""
    whole = os.path.expanduser(path)  # noqa: PTH111 (Path's method raises without a home)
    return os.access(re.sub(r"[^/\\]*\*.*", "", whole) or ".", os.F_OK)
