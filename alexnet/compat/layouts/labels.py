"""Label files, as people save them. A line that is not understood is an error, never skipped."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from alexnet.compat.layouts.tars import members, open_tar, read_member
from alexnet.data.classes import WORDNET_ID
from alexnet.data.source import Entry
from alexnet.errors import UserError, require

Labels = dict[str, str]  # from `image_key` to class id

META = "meta.mat"
GROUND_TRUTH = "ilsvrc2012_validation_ground_truth.txt"

_PADDING = " \t\xa0,;\"'\ufeff"
_SEPARATOR = re.compile(f"[{_PADDING}]+")
_NUMBER = r"([0-9]{1,9})(?:\.0+)?"
_PATH_AND_NUMBER = re.compile(f"(.*[^{_PADDING}])[{_PADDING}]+{_NUMBER}")


def image_key(name: str) -> str:
    """Label files differ in folders, endings and letter case."""
    return re.split(r"[/\\]", name)[-1].rsplit(".", 1)[0].casefold()


def labelled(entries: Iterable[Entry], labels: Labels, file: Path) -> Iterator[Entry]:
    """The file may list more images than there are, but not fewer."""
    for entry in entries:
        if (class_id := labels.get(image_key(entry.name))) is None:
            raise UserError(
                f"{file} has no label for {entry.location}.\n"
                "Use the whole label file, or remove the image."
            )
        yield entry._replace(class_id=class_id)


def collect(rows: Iterable[tuple[str, str, str]]) -> Labels:
    """From the place in the file, the image and the class of each line."""
    labels: Labels = {}
    for where, name, class_id in rows:
        require(
            labels.setdefault(image_key(name), class_id) == class_id,
            f"{where}: an earlier line gives this image another label. Remove one of them.",
        )
    return labels


def read_solution(path: Path) -> Labels:
    """An image, its WordNet id and its boxes on each line: Kaggle's file, and Tiny ImageNet's."""

    def rows() -> Iterator[tuple[str, str, str]]:
        for where, line in _lines(path.open("rb"), path):
            name, class_id, *_ = *_SEPARATOR.split(line.lower()), ""
            if WORDNET_ID.fullmatch(class_id):
                yield where, name, class_id
            elif name != "imageid":
                raise _unexpected(where, line, "an image's name and then a WordNet id")

    return collect(rows())


def read_list(path: Path) -> Iterator[tuple[str, str, int]]:
    """Caffe's format. Gives the place in the file, the image's path and its label."""
    for where, line in _lines(path.open("rb"), path):
        if not (match := _PATH_AND_NUMBER.fullmatch(line)):
            raise _unexpected(where, line, "an image's path and then a label from 0 up")
        yield where, match[1].replace("\\", "/"), int(match[2])


def read_class_ids(path: Path) -> list[str]:
    """A WordNet id at the start of each line, in label order."""
    ids: dict[str, None] = {}
    for where, line in _lines(path.open("rb"), path):
        class_id = _SEPARATOR.split(line.lower())[0]
        if not WORDNET_ID.fullmatch(class_id) or class_id in ids:
            raise _unexpected(where, line, "a WordNet id that no earlier line has")
        ids[class_id] = None
    return list(ids)


def read_devkit(meta: Path, ground_truth: Path) -> Labels:
    return _devkit_labels(meta.read_bytes(), meta, ground_truth.read_bytes(), ground_truth)


def read_devkit_archive(path: Path) -> Labels:
    files = {}
    with open_tar(path, compressed=True) as archive:
        for member in members(archive):
            if (name := member.name.rpartition("/")[2].lower()) in (META, GROUND_TRUTH):
                files[name] = read_member(archive, member), path / member.name.lstrip("/")
    require(len(files) == 2, f"{path} lacks {META} or the ground truth. Download it again.")
    return _devkit_labels(*files[META], *files[GROUND_TRUTH])


def _devkit_labels(meta: bytes, meta_path: Path, truth: bytes, truth_path: Path) -> Labels:
    """The devkit's ids start at 1 and are not in sorted order: only meta.mat translates them."""
    from scipy.io import loadmat

    try:
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        ids = {
            int(each["ILSVRC2012_ID"]): str(each["WNID"])
            for each in synsets
            if each["num_children"] == 0
        }
    except Exception as error:  # SciPy raises many kinds
        raise UserError(
            f"{meta_path} is not the ILSVRC-2012 devkit's {META} ({error}). Download it again."
        ) from error
    labels: Labels = {}
    for number, (where, line) in enumerate(_lines(io.BytesIO(truth), truth_path), 1):
        match = re.fullmatch(_NUMBER, line)
        if not match or int(match[1]) not in ids:
            raise _unexpected(where, line, f"one of the devkit's class ids, 1 to {len(ids)}")
        labels[f"ilsvrc2012_val_{number:08}"] = ids[int(match[1])]
    return labels


def _lines(file: BinaryIO, path: Path) -> Iterator[tuple[str, str]]:
    """Each line that holds something, after its place for a message."""
    with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text:
        for number, line in enumerate(text, 1):
            where = f"{path}, line {number}"
            require("\0" not in line, f"{where}: this is not UTF-8 text. Save the file as UTF-8.")
            if line := line.strip(_PADDING + "\n"):
                yield where, line


def _unexpected(where: str, line: str, expected: str) -> UserError:
    return UserError(f"{where}: expected {expected}, but found {line[:80]!r}.\nMend that line.")
