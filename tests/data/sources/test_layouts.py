"""Layouts in the manner of published sets and of people's own, each in a few lines.

A path may lead through archives. It and a table's row are made of a photograph's keys.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import pytest

from alexnet.errors import UserError
from tests.data.forms import (
    DEVKIT_IDS,
    LABELS,
    WORDS,
    labelled,
    photographs,
    tar,
    truth,
    write,
    zipped,
)

SPLITS = {split: photographs(split) for split in ("train", "val")}


def _keys(split):
    for n, p in enumerate(SPLITS[split]):
        own = list(LABELS).index(p.class_id)
        yield {
            "split": split,
            "name": p.name,
            "stem": p.stem,
            "n": n,
            "part": n % 2 + 1,
            "id": p.class_id,
            "word": WORDS[p.class_id],
            "pet": ["cat", "dog", "fox"][own],
            "label": LABELS[p.class_id],
            "devkit": DEVKIT_IDS[p.class_id],
            "own": own,
            "one": own + 1,
            "back": 2 - own,
            "odd": ["2", "10", "1"][own],
            "hot": ",".join(str(int(own == each)) for each in range(3)),
            "group": "ab"[own % 2],
            "is_val": int(split == "val"),
        }


def rows(splits, row, header=""):
    lines = (row.format(**keys) for split in splits.split() for keys in _keys(split))
    return "\n".join([header] * bool(header) + list(lines))


class Layout(NamedTuple):
    train: str | None = "train/{pet}/train{n}.jpg"
    val: str | None = "val/{pet}/val{n}.jpg"
    files: dict | None = None
    classes: str = "{pet}"
    settled_by: dict | None = None  # it is refused until these keys are set

    def write(self, root):
        files = dict(self.files or {})
        for split, path in (("train", self.train), ("val", self.val)):
            for keys, photo in zip(_keys(split), SPLITS[split], strict=True) if path else ():
                files[path.format(**keys)] = photo.content
        for name, content in _packed(files).items():
            write(root / name, content)

    def truth(self, split):
        return truth(SPLITS[split], {k["id"]: self.classes.format(**k) for k in _keys(split)})


def _packed(files):
    loose, archives = {}, defaultdict(dict)
    for path, content in files.items():
        ends = [path.find(each) + 4 for each in (".zip/", ".tar/", ".tgz/") if each in path]
        place = archives[path[: min(ends)]] if ends else loose
        place[path[min(ends, default=-1) + 1 :]] = (
            content.encode() if isinstance(content, str) else content
        )
    for name, inside in archives.items():
        inside = _packed(inside)
        mode = "w:gz" if name.endswith(".tgz") else "w"
        loose[name] = zipped(inside) if name.endswith(".zip") else tar(inside, mode)
    return loose


def column(split, cell):
    return [cell.format(**keys) for keys in _keys(split)]


def records(split, **cells):
    return [{key: cell.format(**keys) for key, cell in cells.items()} for keys in _keys(split)]


def in_folders(train, val, /, **keys):
    return Layout(train + "/{pet}/train{n}.jpg", val + "/{pet}/val{n}.jpg", settled_by=keys)


def by_id(train, val="val/{id}/{name}", files=None, /, **keys):
    return Layout(train, val, files, "{id}", keys)


def flat_val(files, **keys):
    return Layout(val="val/val{n}.jpg", files=files, settled_by=keys)


def one_folder(files, classes="{pet}", **keys):
    return Layout("images/train{n}.jpg", "images/val{n}.jpg", files, classes, keys)


def named_with_numbers(folder, number, files=None, /, **keys):
    files = {"val.txt": rows("val", "val{n}.jpg " + number), **(files or {})}
    return Layout("train/" + folder + "/train{n}.jpg", "val/val{n}.jpg", files, folder, keys)


SPLIT_NAMES = [
    ("TRAIN", "VAL"),
    ("trainset", "valset"),
    ("train2017", "val2017"),
    ("01_train", "02_validation"),
    ("train_mini", "heldout"),
    ("a/train", "b/val"),
    ("train ({part})", "val_seen"),
    ("train/batch {part}", "val"),
    ("train/shard_0{part}.tar", "val.tgz"),
    ("part{part}/train", "part{part}/val"),
    ("set-2024T1-00{part}.zip/set/train", "set-2024T1-00{part}.zip/set/val"),
    ("all.zip/all.tar/x.tgz/train.zip", "all.zip/all.tar/x.tgz/val"),
    ("train_test_split/train", "train_test_split/val"),
]
BACKWARDS = {"val.csv": rows("val", "val{n}.jpg,{back}", "image,label")}
CLASS_LISTS = {
    "map.txt": "fox\ndog\ncat",
    "classes.txt": "fox,dog,cat",
    "idx.json": '{"cat": 2, "dog": 1, "fox": 0}',
    "config.json": '{"size": 3, "id2label": {"0": "fox", "1": "dog", "2": "cat"}}',
    "data.yaml": "nc: 3\nnames: [fox, dog, cat]",
    "train.txt": rows("train", "{pet}/train{n}.jpg {back}"),
}
COLUMNS = {"file": column("val", "val{n}.jpg"), "label": column("val", "{pet}")}
TABLES = {
    "one-hot.csv": rows("val", "val{n}.jpg,{hot}", "filename, cat, dog, fox"),
    "captions.csv": rows("val", 'val{n}.jpg,"a 5"" one,\n\nor two",{pet}', "file,caption,label"),
    "inches.csv": rows("val", 'val{n}.jpg,5" wide,{pet}', "file,caption,label"),
    "colons.dat": rows("val", "val{n}.jpg: {pet}"),
    "addresses.csv": rows("val", "gs://bucket/x/val{n}.jpg,{pet}"),
    "labels.csv.zip/labels.csv": rows("val", "val{n},{pet}", "id,label"),
    "val/metadata.jsonl": rows("val", '{{"file_name": "val{n}.jpg", "label": "{pet}"}}'),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({key: dict(enumerate(COLUMNS[key])) for key in COLUMNS}),
}
SPLIT_TABLES = {
    "flags.csv": rows("train val", "{split}{n}.jpg,{pet},{is_val}", "fname,animal,is_valid"),
    "words.csv": rows("train val", "{split},gs://b/images/{split}{n}.jpg,{pet}"),
    "keys.json": json.dumps({s: records(s, file="{split}{n}.jpg", label="{pet}") for s in SPLITS}),
}

LAYOUTS = {
    **{f"{train} and {val}": in_folders(train, val) for train, val in SPLIT_NAMES},
    **{f"classes in {k}": flat_val(BACKWARDS | {k: text}) for k, text in CLASS_LISTS.items()},
    **{f"labels in {k}": flat_val({k: text}) for k, text in TABLES.items()},
    **{f"splits in {k}": one_folder({k: text}) for k, text in SPLIT_TABLES.items()},
    "a zip per class": Layout("train/{pet}.zip/{pet}/{n}.jpg"),
    "class tars in one archive": by_id("winter21.tgz/winter21/{id}.tar/{name}", None),
    "validation folders by the devkit's numbers": by_id("train/{id}/{name}", "val/{devkit}/{name}"),
    "all in one folder": by_id("{name}", "{name}", {"val.txt": rows("val", "{name} {label}")}),
    "padded numbers": named_with_numbers("{own:03}", "{own}"),
    "checksums and predictions": Layout(
        files={
            "MD5SUMS": rows("train", "d41d8cd98f00b2{n:02}  train/{pet}/train{n}.jpg"),
            "results.csv": rows("val", "val{n}.jpg,cat,0.{n}", "file,prediction,confidence"),
        }
    ),
    "an archive that is also unpacked": Layout(files={"val.7z": b"7z\0"}),
    "splits at two depths": in_folders("data/train", "val.zip"),
    "two disks": in_folders("disk{part}/train", "disk1/val"),
    # These are ambiguous.
    "numbers in sorted order": named_with_numbers("{pet}", "{own}", labels="folders"),
    "MXNet's list": flat_val(
        {"a.lst": rows("val", "{n}7\t{own}.000000\tval{n}.jpg")}, labels="folders"
    ),
    "splits in another language": in_folders("treino", "teste", train="treino", val="teste"),
    "a split inside another": in_folders("train", "train/pruefen", val="train/pruefen"),
    "folds": in_folders("train/fold_{part}", "val", train="train/*"),
    "classes under their initials": in_folders("train/{pet[0]}", "val", train="train/*"),
    "ids in groups": by_id("train/{pet}/{id}/{name}", train="train/*"),
    "numbers after names": named_with_numbers(
        "{pet}_{back}", "{back}", {"../list": "fox_0\ndog_1\ncat_2"}, labels="../list"
    ),
    "folders by hash": Layout(
        "train/{part}a/train{n}.jpg",
        None,
        {"train.csv": rows("train", "train{n},{pet}", "id,label")},
        settled_by={"labels": "train.csv"},
    ),
    "a table among the notes": flat_val({"a.md": TABLES["addresses.csv"]}, labels="a.md"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_its_labels_or_names_the_key_that_does(name, root, open_data):
    layout = LAYOUTS[name]
    layout.write(root)
    keys = layout.settled_by or {}
    for key in keys:
        with pytest.raises(UserError, match=rf"data\.{key}"):
            open_data(root, size=2)
    data = open_data(root, size=2, **keys)
    train, val = labelled(data, data.train), labelled(data, data.val)
    if layout.val:
        assert (train, val) == (layout.truth("train"), layout.truth("val"))
    else:
        assert sorted(train + val) == layout.truth("train")


@pytest.mark.parametrize("header", ["file,photographer,w", "file,license,id"])
def test_a_table_about_other_things_gives_no_labels(header, root, open_data):
    table = rows("train val", "{split}{n}.jpg,{group},1{is_val}{n}7", header)
    one_folder({"credits.csv": table}).write(root)
    with pytest.raises(UserError, match="Nothing gives a class"):
        open_data(root)


@pytest.mark.parametrize("header", ["file,label,split", "file,label,use"])
def test_a_word_that_is_no_split_is_named(header, root, open_data):
    table = rows("train val", "{split}{n}.jpg,{pet},{split}", header)
    one_folder({"all.csv": table.replace(",train\n", ",query\n", 1)}).write(root)
    with pytest.raises(UserError, match=r"all\.csv, line 2: 'query' is no split"):
        open_data(root)


def test_a_class_s_empty_archive_is_missed(root, open_data):
    by_id("train/{id}.tar/{name}", None, {"train/n01443537.tar": tar({})}).write(root)
    with pytest.raises(UserError, match=r"goldfish .* is empty"):
        open_data(root)
