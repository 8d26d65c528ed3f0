"""The images that a net has trained on, and the one rule that leaves them out of any score."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from alexnet.data.config import whole_path
from alexnet.data.dataset import find_pack
from alexnet.data.packs.copies import find_originals
from alexnet.data.packs.pack import Pack
from alexnet.data.published import published_set
from alexnet.data.record import TrainingSet
from alexnet.data.sources.cifar10 import is_of_cifar10
from alexnet.data.sources.imagenet import official_number
from alexnet.errors import UserError


class Net(Protocol):
    """The fields of a checkpoint that are read here."""

    config: dict[str, Any]
    data: dict[str, Any]
    trained_on: list[TrainingSet] | None


def training_sets(net: Net, cache_folder: Path) -> list[TrainingSet]:
    """Earlier releases' checkpoints and converted nets list none, so those are worked out."""
    if net.trained_on is not None:
        return net.trained_on
    keys, pack = net.config.get("data") or {}, its_pack(net, cache_folder)
    # A converted net has no keys, but its description starts with its data's name.
    named = {"name": net.data["description"].partition(" ")[0].lower()}
    official = _official_by_keys(keys or named, "train")
    sets = with_pack([], pack) if pack else [_unknown(official)]
    return sets + [_unknown("")] * bool(net.config.get("train", {}).get("init_from"))


def its_pack(net: Net, cache_folder: Path) -> Pack | None:
    """The pack that the net's run trained on: in this cache, or where the run had it."""
    keys, places = net.config.get("data") or {}, [cache_folder]
    for path in filter(None, map(keys.get, ("cache_dir", "root"))):
        with suppress(UserError):
            started_in = "" if path.startswith("~") else net.data.get("working_dir", "")
            # The folder in which the run started may have moved, and be the current one.
            places += [whole_path(str(Path(each, path))) for each in (started_in, "")]
    return find_pack(places, net.config["model"]["image_size"], keys, net.data)


def with_pack(sets: Sequence[TrainingSet], pack: Pack) -> list[TrainingSet]:
    """Add a pack's training images. One that is listed already is not listed again."""
    signatures, official = pack.signatures("train"), official_set(pack, "train")
    digests = pack.older_digests("train") if signatures is None else [signatures["digest"]]
    new = np.unique(np.concatenate(digests)).view(np.int64)
    for each in sets:
        if each["digests"] is not None and each["official"] in ("", official):
            new = np.setdiff1d(new, each["digests"].numpy())
    if not len(new):
        return list(sets)
    own = TrainingSet(
        digests=torch.from_numpy(new),
        official=official,
        pack=str(pack.folder),
        identity=pack.manifest.identity,
    )
    return [*sets, own]


def find_seen(
    pack: Pack, sets: Sequence[TrainingSet], cache_folder: Path
) -> tuple[NDArray[np.bool_], bool]:
    """Which of the pack's validation images are among `sets`, and whether that is certain.

    The same pixels are found by their digest. Where a set's pack is at hand, so is a photograph
    that was saved again. A published pair of splits is scored whole.
    """
    signatures, official = pack.signatures("val"), official_set(pack, "val")
    is_seen, is_certain = np.zeros(len(pack.val), bool), True
    ours = pack.older_digests("val") + ([] if signatures is None else [signatures["digest"]])
    for each in sets:
        is_its_own = each["identity"] == pack.manifest.identity
        if official and each["official"] == official:
            continue
        if is_its_own and signatures is not None:  # it was made without copies
            continue
        trained = pack if is_its_own else _pack_at_hand(each, cache_folder)
        if each["digests"] is not None:
            is_seen |= np.isin(np.stack(ours).view(np.int64), each["digests"].numpy()).any(0)
        if trained:
            theirs = trained.train, trained.signatures("train")
            is_seen |= find_originals(pack.val, signatures, *theirs) >= 0
        is_certain &= bool(trained) or (each["digests"] is not None and signatures is not None)
    return is_seen, is_certain


def without_folders(sets: Sequence[TrainingSet]) -> list[TrainingSet]:
    """For sharing. A pack's name is enough to find it in a cache."""
    return [{**each, "pack": Path(each["pack"]).name} for each in sets]


def official_set(pack: Pack, split: str) -> str:
    """The published set whose own `train` or `val` split the pack has, if any."""
    if pack.notes.version >= 4:
        return pack.notes.official.get(split, "")
    if is_of_cifar10(split, pack.older_digests(split)[-1]):
        return "CIFAR10"
    if split == "val" and pack.manifest.held_out:
        return ""
    if all(official_number(pack.val.name(index)) for index in range(len(pack.val))):
        return "imagenet"
    return _official_by_keys(pack.manifest.settings, split)


def _official_by_keys(keys: Mapping[str, Any], split: str) -> str:
    if keys["name"] in ("synthetic", "imagenet"):
        return str(keys["name"])
    published = published_set(keys["name"])
    is_its_own = published and published.train and keys.get(split) is None
    return f"{published.name}{keys.get('options') or ''}" if published and is_its_own else ""


def _unknown(official: str) -> TrainingSet:
    return TrainingSet(digests=None, official=official, pack="", identity="")


def _pack_at_hand(trained: TrainingSet, cache_folder: Path) -> Pack | None:
    stored = Path(trained["pack"])
    for folder in (stored, cache_folder / stored.name) if trained["pack"] else ():
        with suppress(UserError, OSError):
            if (pack := Pack(folder)).manifest.identity == trained["identity"]:
                return pack
    return None
