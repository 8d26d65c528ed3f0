"""Its data, or yours: the images that a command takes from a checkpoint or from its own keys."""

import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from alexnet.config import cli
from alexnet.data.config import LABEL_RULES, NARROWING_KEYS, DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.data.published import published_set
from alexnet.data.record import DataRecord
from alexnet.data.seen import its_pack
from alexnet.data.sources.download import download_path
from alexnet.errors import require
from alexnet.inference.sharing import preset_urls
from alexnet.runs.checkpoint import Checkpoint

# These say how the images are read, and not which.
_READING_KEYS = ("cache_dir", "workers", "verify", "max_unreadable", "skip_unreadable_val")


def data_for(raw: DictConfig, saved: Checkpoint) -> DataConfig:
    """With `data` or `data.root`, a fresh reading. Otherwise the data that the net's run had."""
    if "data" in cli.given() or raw.data.name != "synthetic":
        return cli.structured(DataConfig, raw.data, "data.")
    stored = _stored_keys(saved)
    has_splits = stored.get("root") or stored.get("url") or published_set(stored.get("name", ""))
    if raw.data.root or ((raw.data.train or raw.data.val) and not has_splits):
        root = Path(raw.data.root or ".").expanduser()
        published = published_set(stored.get("name", ""), root)
        raw.data.name = published.name if published and published.find(root) else "folder"
        return cli.structured(DataConfig, raw.data, "data.")
    raw.data.name = stored.get("name", "folder")
    return _its_own(cli.structured(DataConfig, raw.data, "data."), stored, saved)


def names_data() -> bool:
    """Whether the command line itself says where the images are."""
    return bool({"data", "data.root", "data.train", "data.val"} & set(cli.given()))


def _its_own(config: DataConfig, stored: dict[str, Any], saved: Checkpoint) -> DataConfig:
    """The run's pack. A typed key that chooses other images has the run's source read again."""
    typed = {key.split(".")[1] for key in cli.given() if key.startswith("data.")}
    run = replace(config, **{key: stored[key] for key in stored.keys() - typed})
    others = {key for key in typed - {*_READING_KEYS} if getattr(config, key) != stored.get(key)}
    is_held_out = DataRecord.read(saved.data).held_out
    if is_held_out or run.name == "given":  # such images are in the run's pack alone
        others -= {*NARROWING_KEYS}
        run = replace(run, classes=stored.get("classes"), val_per_class=stored.get("val_per_class"))
    pack = None if others else its_pack(saved, run.cache_folder)
    if not pack:
        _require_a_source(run)
        is_published = run.name in ("synthetic", "imagenet") or published_set(run.name)
        if others or (is_published and not (is_held_out or run.classes or run.max_classes)):
            return run  # its validation split can be read without the training images
        pack = open_dataset(run, saved.model_config.image_size).pack
    kept = {key: getattr(run, key) for key in _READING_KEYS}
    return replace(config, name="folder", root=str(pack.folder), blend=0.0, repeats=1, **kept)


def _require_a_source(run: DataConfig) -> None:
    is_published = published_set(run.name)
    place = run.root or (not is_published and run.train)
    require(
        place or run.url or is_published or run.name == "synthetic",
        "The checkpoint does not say where its images are.\n"
        "Add data.root=FOLDER, and for the whole of ImageNet also data=imagenet.",
    )
    require(
        not place or _exists(Path(place)),
        f"The net's data is no longer at {place}. If it has moved, add data.root=FOLDER.",
    )
    require(  # someone else's file must not choose a download
        place
        or run.url in preset_urls()
        or "data.url" in cli.given()
        or _exists(download_path(run)),
        f"To fetch {run.url}, give it as data.url, with data.md5. Or add data.root=FOLDER.",
    )


def _stored_keys(saved: Checkpoint) -> dict[str, Any]:
    """The run's `data` keys, with paths that hold from any folder."""
    known = {field.name for field in fields(DataConfig)} - {"workers", "verify"}
    stored = {key: each for key, each in saved.config.get("data", {}).items() if key in known}
    if not stored and saved.data["description"].startswith("synthetic"):
        return {"name": "synthetic"}  # the first release's exports say no more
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


def _exists(path: Path) -> bool:
    """Test the path up to any `*`. A folder that may not be searched counts as absent."""
    whole = os.path.expanduser(path)  # noqa: PTH111 (Path's method raises without a home)
    return os.access(re.sub(r"[^/\\]*\*.*", "", whole) or ".", os.F_OK)
