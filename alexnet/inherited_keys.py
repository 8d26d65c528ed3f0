"""Keys that a command takes from a checkpoint, unless its command line says otherwise."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from alexnet import cli
from alexnet.data.config import LABEL_RULES, PART_KEYS, SUBSET_KEYS, DataConfig
from alexnet.data.download import download_path
from alexnet.data.pack import Manifest
from alexnet.data.published import published_set
from alexnet.errors import UserError
from alexnet.inference.sharing import preset_urls
from alexnet.model.presets import configure_model
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.folder import RunFolder, default_run_dir
from alexnet.training.resume import flatten

logger = logging.getLogger(__name__)

T = TypeVar("T")


def take_model(raw: DictConfig, overrides: list[str] | None = None) -> None:
    """Set the `model` keys to those of `train.init_from`, where they come with its weights.

    `overrides` stand for the command line, in a program that has none.
    """
    given, job_folder = _given(overrides), cli.sweep_job_folder() if overrides is None else None
    if not OmegaConf.select(raw, "train.init_from"):
        return
    if "model" in given or raw.model.name != "original":
        return
    # A run that is resumed no longer needs the file that it started from.
    folder = RunFolder(str(job_folder or raw.run_dir or default_run_dir()))
    for path in (str(raw.train.init_from), folder.last, folder.previous):
        with suppress(UserError):
            source = Checkpoint.load(path)
            break
    else:
        return  # the run explains this, if it needs the file
    if raw.train.inherit_model or source.model_config.departures:
        original = flatten(asdict(configure_model("original")), "model.")
        ablated = {k: now for k, was in original if (now := OmegaConf.select(raw, k)) != was}
        _inherit(raw, "model", source.config["model"], ablated | given)


def with_its_data(schema: type[T], raw: DictConfig, saved: Checkpoint) -> T | None:
    """A command's config, with the `data` that the net was trained on unless `data=` is given.

    None if neither the command nor the checkpoint names any.
    """
    given = _given()
    if "data" in given or raw.data.name != "synthetic" or not HydraConfig.initialized():
        return cli.structured(schema, raw)
    is_placed = any(raw.data[key] for key in ("root", "train", "val"))
    stored = _stored_data(saved)
    if stored.get("name") == "given":  # to `fit`, in place of the `data` keys
        cache = {key: each for key, each in stored.items() if key == "cache_dir"}
        stored = {"name": "folder"} | cache | dict.fromkeys(SUBSET_KEYS)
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
        if pack := _its_pack(config.data, saved):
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


def _its_pack(data: DataConfig, saved: Checkpoint) -> Path | None:
    """Find the net's images by their identity, if this machine's cache has them."""
    wanted = saved.data.get("identity"), saved.model_config.image_size
    for folder in sorted(data.cache_folder.glob("*-" + "[0-9a-f]" * 12)):  # and not the drafts
        with suppress(UserError, OSError):
            made = Manifest.read(folder)
            if (made.identity, made.settings["size"]) == wanted:
                return folder
    return None


def names_data() -> bool:
    """Whether the command line itself says where the images are."""
    return bool({"data", "data.root", "data.train", "data.val"} & set(_given()))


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
    parts = () if published_set(stored["name"]) else PART_KEYS  # a published set's are no paths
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


def _inherit(raw: DictConfig, group: str, stored: Mapping[str, Any], kept: dict[str, Any]) -> None:
    for key, value in flatten(dict(stored), f"{group}."):
        OmegaConf.update(raw, key, value, merge=False)
    for key, value in kept.items():
        if key.startswith(f"{group}."):
            OmegaConf.update(raw, key, value)


def _given(overrides: list[str] | None = None) -> dict[str, Any]:
    """The groups and keys on the command line."""
    if overrides is None:
        overrides = list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {each.key_or_group: each.value() for each in parsed}
