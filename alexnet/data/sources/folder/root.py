"""Reading `data.root`. Every image, split file and shard is accounted for, or the run stops."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from alexnet.data import names
from alexnet.data.classes import composed, display_some, wordnet_id_in
from alexnet.data.config import DataConfig
from alexnet.data.sources.folder import archives
from alexnet.data.sources.folder.class_folders import ClassFolders
from alexnet.data.sources.folder.labels import FOLDERS, Labeller
from alexnet.data.sources.folder.splits import Split, Splits, missing_parts, split_of
from alexnet.data.sources.folder.tree import Files, is_within, setting
from alexnet.data.sources.imagenet import is_of_imagenet
from alexnet.data.sources.source import Source
from alexnet.errors import UserError, require

_MOST_UNUSED = 12
_SPLIT_FILE = re.compile(
    r"\.(txt|[ct]sv|jsonl?|lst|mat|np[yz]|pkl|tfrecords?|parquet|xlsx?)$", re.I
)
_SPLIT_WORDS = {"split", "splits", "partition", "partitions", "setid"}
_LIST_WORDS = {"list", "ids", "idx", "index", "indices", "names", "labels"}


def read_root(root: Path, config: DataConfig, *, training: bool) -> Source:
    """Without `training`, take the validation split, or else the test split, or else all images."""
    files = Files(root, config, lambda archive: _is_needed(archive, config, training))
    splits = Splits(files, config)
    found = {name: split for name, split in splits.found.items() if split.images}
    if not (training or found.keys() & {"val", "test"}) and files.unopened:
        files = Files(root, config, lambda _: True)  # the training images are all that there is
        splits = Splits(files, config)
        found = {name: split for name, split in splits.found.items() if split.images}
    _check_nothing_is_unreadable(files)
    require(found, _explain_nothing(files))
    if config.name != "imagenet":
        splits.check_lists_beside_folders()

    if training:
        used = {name: found[name] for name in sorted(found.keys() - {"test"})}
        require(
            "train" in used,
            f"{root} has no training images, only a {next(iter(found))} split.\nIf they are there "
            "under another name, give that as data.train. If its folders are classes, add "
            "data.labels=folders.",
        )
    else:
        used = {"val": found.get("val") or found.get("test") or found["train"]}
    labeller = Labeller(files, splits, config)
    titles = {name: labeller.label(split, name) for name, split in used.items()}
    if training:
        _check_nothing_is_left_over(files, splits, used, labeller, config)
    for name, split in used.items():
        _check_no_part_is_missing(files, split, titles[name], getattr(config, name))
    require(
        not (training and files.idle_patterns),
        f"data.exclude: {display_some(files.idle_patterns)} matches nothing in {root}. Check it.",
    )

    train, val = (used[name].images if name in used else [] for name in ("train", "val"))
    forms = (each if each == FOLDERS else f"labelled by {each}" for each in titles.values())
    return Source(
        form=", and ".join(dict.fromkeys(forms)),
        train=train,
        val=val,
        fetch=archives.fetch,
        val_split=used["val"].called if val else "",
        official={
            name: "imagenet"
            for name, split in used.items()
            if config.name == "imagenet" or is_of_imagenet(name, split.images)
        },
        origins={name: _origin(files, used[name], titles[name]) for name in used},
        remarks=labeller.remarks + _unused(files, found, used, labeller, config),
        aliases=labeller.aliases,
        stats=files.stats,
    )


def _is_needed(archive: str, config: DataConfig, training: bool) -> bool:
    """ImageNet's and Hugging Face's files bring their labels, so other splits' can stay closed."""
    split = next(filter(None, map(names.split_in, reversed(archive.split("/")))), None)
    is_imagenet = re.search("ilsvrc|imagenet", archive, re.I) or wordnet_id_in(archive)
    is_shard = archive.endswith((".parquet", ".arrow")) and re.search(r"\d-of-\d", archive)
    if config.train or config.val or not (is_imagenet or is_shard):
        return True
    return split not in (("test",) if training else ("train", "test"))


def _explain_nothing(files: Files) -> str:
    held = [each.path for each in files.documents] + files.unopened + files.empty_folders
    return (
        f"Found no images in {files.root}, which holds {display_some(held) or 'no data'}.\n"
        "Point data.root at a folder or an archive with the images. docs/formats.md has the rules."
    )


def _check_nothing_is_unreadable(files: Files) -> None:
    """A 7z at the top, whose name mentions no split, is the download that the rest came from."""
    faults = {
        path: cause
        for path, cause in files.unreadable.items()
        if "/" in path or names.split_in(path) or "tar or zip" not in cause or not files.images
    }
    lines = [f"{path} {cause}." for path, cause in faults.items()]
    remedy = f"Finish, mend or unpack such files, or go on with {files.excluding_paths(faults)}."
    require(not faults, "\n".join([*lines[:5], remedy]))


def _check_nothing_is_left_over(
    files: Files, splits: Splits, used: dict[str, Split], labeller: Labeller, config: DataConfig
) -> None:
    """Stop at images and files that may belong to the splits, though no rule took them."""
    train, classes = used["train"], set(map(composed, labeller.classes))
    test = splits.found.get("test")
    if test and train.top_folders == [""] and config.labels is None and not test.lists:
        beside = {path.rpartition("/")[0] for path in ClassFolders(train, False).paths}
        for top in (
            e for e in test.top_folders if e in files.images and e.rpartition("/")[0] in beside
        ):
            raise UserError(
                f"{top} may be a class, or the test split.\nFor a class, add data.labels=folders. "
                f"Leave it out with {files.excluding_paths([top])}."
            )
    if config.train:
        return
    top_folders = {top for split in splits.found.values() for top in split.top_folders} | {
        *splits.other_top_folders
    }
    siblings = Counter(folder.rpartition("/")[0] for folder in files.images)
    for folder, images in files.images.items():
        parts = folder.split("/")
        is_taken = any("/".join(parts[:n]) in top_folders for n in range(len(parts) + 1))
        in_class = [n for n, e in enumerate(parts) if composed(names.unpacked(e)) in classes]
        if len(parts) > 1 and len(images) > 2 and siblings["/".join(parts[:-1])] > 1:
            in_class.append(len(parts) - 1)  # these may be further classes
        if not is_taken and (in_class or images[0].label):
            top = "/".join(parts[: in_class[0]] if in_class else parts) or folder
            raise UserError(
                f"{top} holds what may be classes, and is in no split.\nLeave it out with "
                f"{files.excluding_paths([top])}, or name it: {setting('val', top)} validates on "
                "it, and data.train takes a * for several folders."
            )
    if "val" in used:
        return
    for path in files.empty_folders:
        require(
            names.plain_split(names.unpacked(path.rpartition("/")[2])) != "val",
            f"The validation split {path} holds no images.\nFill it, or hold out a share of the "
            f"training images with {files.excluding_paths([path])}.",
        )
    read = labeller.used_files | {t.document.path for e in splits.found.values() for t in e.lists}
    settled = {
        name for name, each in splits.found.items() if each.lists or each.top_folders != [""]
    }
    if unused := [
        each.path
        for each in files.documents
        if each.path not in read and _may_define_splits(each.path) and split_of(each) not in settled
    ]:
        raise UserError(
            f"{display_some(unused)} may define the splits, but no rule can read them from it.\n"
            "Name lists of the images with data.train=FILE and data.val=FILE, or hold out a share "
            f"of each class with {files.excluding_paths(unused)}."
        )


def _may_define_splits(path: str) -> bool:
    name = path.rpartition("/")[2].partition(".")[0]
    is_plain = names.split_in(name) and {*names.other_words(name)} <= _LIST_WORDS
    return bool(_SPLIT_FILE.search(path) and (is_plain or _SPLIT_WORDS & {*names.words(path)}))


def _check_no_part_is_missing(files: Files, split: Split, title: str, named: str | None) -> None:
    if named and "*" not in named and split.top_folders == [named] and names.is_packed(named):
        return
    classes = ClassFolders(split, False).paths if title == FOLDERS else {}
    parts = set()
    for folder in {each.folder for each in split.images}:
        while folder:
            above, _, name = folder.rpartition("/")
            is_part = names.is_packed(name) or names.is_part(name) or names.split_in(name)
            is_own = folder in classes or above in classes
            parts |= {folder} if is_part and not (is_own or wordnet_id_in(name)) else set()
            folder = above
    if missing := [each for each in missing_parts(sorted(parts)) if not files.is_excluded(each)]:
        remedy = files.excluding_paths(missing) if len(missing) <= 20 else "data.exclude"
        raise UserError(
            f"{len(missing):,} of the numbered parts are missing: {display_some(missing, 3)}.\n"
            f"Fetch them, or go on without them with {remedy}. If these are no parts, "
            "name the right one with data.train."
        )


def _origin(files: Files, split: Split, title: str) -> str:
    def some(paths: Iterable[str]) -> str:
        return display_some((each or str(files.root) for each in paths), 2)

    if split.lists:
        return f"listed in {some(each.document.path for each in split.lists)}, labelled by {title}"
    return f"in {some(split.top_folders)}, labelled by {title}"


def _unused(
    files: Files,
    found: dict[str, Split],
    used: dict[str, Split],
    labeller: Labeller,
    config: DataConfig,
) -> list[str]:
    """The plan's lines on what is left out."""
    entered = {""}
    for folder in {each.folder for split in used.values() for each in split.images}:
        while folder not in entered:
            entered.add(folder)
            folder = folder.rpartition("/")[0]
    read = labeller.used_files | {e.document.path for split in used.values() for e in split.lists}
    unused = set()
    for path in [*files.images, *files.unopened, *(each.path for each in files.documents)]:
        if path not in read and path not in entered:
            while (above := path.rpartition("/")[0]) not in entered:
                path = above
            unused.add(path)
    lines = [f"Left out by data.exclude: {', '.join(config.exclude)}"] if config.exclude else []
    if unused := {each for each in unused if not any(is_within(e, each) for e in read)}:
        lines.append(f"Not used: {display_some(unused, _MOST_UNUSED)}")
    if "val" not in used and (test := found.get("test")):
        path = test.lists[0].document.path if test.lists else test.top_folders[0]
        lines.append(
            f"The {len(test.images):,} test images are kept for a final score: give "
            f"{setting('val', path)} to evaluate"
        )
    return lines
