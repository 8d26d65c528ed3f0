"""Nothing is left out, or taken in, in silence, and the remedy that is given works."""

import os
import re

import pytest

from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import FORMS, photographs, tar, write, zipped
from tests.data.layout import WORDS, has, lines, picture, pictures


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
def test_a_whole_set_gives_no_warning(form, root, warnings_of):
    form(root, photographs("train"), photographs("val"))
    assert warnings_of(root) == ""


def test_ordinary_names_give_no_warning(root, warnings_of):
    classes = ["with_mask", "without_mask", "class 1", "class 2", "cat", "bat"]
    pictures(root, "train/{c}/{c}_{n}.jpg", classes)
    pictures(root, "train/{c}/batch_{n}/IMG_1.jpg", classes[2:], range(1, 3))
    pictures(root, "train/{c}/more_{n}.jpg", ["class 1"], range(30))
    pictures(root, "test/{n}.jpg", ["cat"])
    pictures(root, "train/.ipynb_checkpoints/{n}.jpg", ["cat"])
    lines(root / "test.csv", ["id", *range(4)])
    write(root / "train_test_split.py", "pass")
    assert warnings_of(root) == ""


def _shard(path):
    files = {f"{c}/{path.name}{n}.png": picture() for c in WORDS for n in range(2)}
    if path.suffix == ".parquet":
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [(content, None, n % 3) for n, content in enumerate(files.values())]
        forms.parquet_file(path, rows, list(WORDS))
    elif path.suffix:
        write(path, zipped(files) if path.suffix == ".zip" else tar(files))
    else:
        pictures(path, "{c}/{n}.png")


@pytest.mark.parametrize(
    ("pattern", "present", "absent"),
    [
        ("train/data-{:05}-of-00003.parquet", [0, 1], [2]),
        ("data/default/train/{:04}.parquet", [0, 3], [1, 2]),
        ("{:05}.tar", [0, 1, 3], [2]),
        ("train-{}.tar", [0, 1, 3], [2]),
        ("train-{:04}.tar", [2, 3], [0, 1]),
        ("set/train/shards/part{}.zip", [1, 3], [2]),
        ("train/batch_{}", [1, 2, 4], [3]),
        ("part{}/train", [1, 3], [2]),
    ],
)
def test_gaps_in_numbered_parts_are_named(pattern, present, absent, root, warnings_of):
    for number in present:
        _shard(root / pattern.format(number))
    assert re.match(r"Of the parts like .*, \d are missing", warnings_of(root))
    for number in absent:
        _shard(root / pattern.format(number))
    assert warnings_of(root) == ""


def test_gaps_are_named_among_the_parts_that_a_key_names(root, warnings_of):
    for name in ("a_0.tar", "a_2.tar", "b-00001-of-00002.parquet"):
        _shard(root / name)
    assert warnings_of(root, train="a_*", val="b-*").count("1 are missing") == 2


@pytest.mark.parametrize(
    "name",
    [
        "validation-00000-of-00001.parquet.crdownload",
        "Unconfirmed 4711.crdownload",
        "train/heron/9.png.part",
        "train/more.zip.download/more.zip",
        "blobs/0a1b.incomplete",
        ".cache/huggingface/download/data/0a1b.incomplete",
        "train/heron/more.7z",
    ],
)
def test_unfinished_and_unreadable_files_are_named(name, root, open_data, warnings_of):
    train = pictures(root, "train/{c}/{n}.png")
    write(root / name, picture()[:40] if "png" in name else b"\0")
    assert name.removesuffix("/more.zip") in warnings_of(root)
    assert has(open_data(root, size=2), train)


def test_a_refusal_names_what_was_passed_over(root, open_data):
    images = pictures(root, "images/{c}{n}.png")
    table = lines(root / "labels.csv", (f"{path},{c}" for path, (_, c) in images.items()))
    os.truncate(table, 300 << 20)
    write(root / "more.csv.crdownload", "")
    with pytest.raises(UserError, match=r"(?s)more\.csv\.crdownload.*300 MB, and the limit is 256"):
        open_data(root)
    with pytest.raises(UserError, match="300 MB, and the limit is 128"):
        open_data(root, labels=table.rename(root / "labels.json").name)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("train_test_split.txt", {}),
        ("setid.mat", {}),
        ("splits/a.txt", {}),
        ("meta/val_indices.npy", {}),
        ("validation.tfrecord", {}),
        ("query.txt", {}),
        ("train.txt", {}),
        ("val.txt", {"labels": "folders"}),
        ("test.txt", {}),
    ],
)
def test_a_split_file_is_named_while_images_are_held_out(name, keys, root, open_data, warnings_of):
    train = pictures(root, "images/{c}/{n}.png")
    val = pictures(root, "images/{c}/{n}.png", numbers=[7, 8])
    is_a_list = name in ("query.txt", "train.txt", "val.txt", "test.txt")
    lines(root / name, val if is_a_list else (f"{n} {n % 2}" for n in range(100, 118)))
    assert re.search(f"held out(: |.\n.*data.val='){name}", warnings_of(root, **keys))
    keys = keys | {"train": str(lines(root / "a", train)), "val": str(lines(root / "b", val))}
    assert warnings_of(root, **keys) == ""
    assert has(open_data(root, size=2, **keys), train, val)


def test_a_split_file_beside_the_root_is_named(root, warnings_of):
    train = pictures(root, "images/{c}/{n}.png")
    val = pictures(root, "images/{c}/{n}.png", numbers=[7, 8])
    lines(root / "train_test_split.txt", (f"{n} {n % 2}" for n in range(18)))
    assert "train_test_split.txt beside" in warnings_of(root / "images")
    keys = {"train": str(lines(root / "a", train)), "val": str(lines(root / "b", val))}
    assert warnings_of(root / "images", **keys) == ""


def test_a_folder_of_masks_beside_its_class_is_named(root, warnings_of):
    pictures(root, "{c}/{n}.png", ["heron", "maple", "heron_masks"])
    assert "heron_masks is taken for a class" in warnings_of(root)
    assert warnings_of(root, labels="folders") == ""


def test_a_column_or_a_folder_that_may_define_the_splits_is_named(root, open_data, warnings_of):
    train = pictures(root, "train/{c}/{n}.png")
    rows = (f"{path},{c},{n % 3},{n % 2}" for n, (path, (_, c)) in enumerate(train.items()))
    lines(root / "all.csv", ["file,label,fold,test", *rows])
    val = pictures(root, "controle/{c}/{n}.png")
    said = warnings_of(root)
    assert "the column fold, test" in said and "data.val='controle'" in said
    assert has(open_data(root, val="controle"), train, val)


@pytest.mark.parametrize(
    ("photo", "derived"),
    [
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png"),
        ("{c}/images/{n}.png", "{c}/labels/{n}.png"),
        ("{c}/Scan{n}.png", "{c}/Scan{n}LungMask.png"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/{n}.png", "{c}/{n}_rot90.png"),
        ("{c}/a{n}.png", "{c}/flipped_a{n}.png"),
        ("{c}/{n}.png", "{c}/Thumbnails/{n}.png"),
    ],
)
def test_derived_images_are_named(photo, derived, root, open_data, warnings_of):
    photos = pictures(root, photo)
    pictures(root, derived)
    assert "12 images seem to be masks or copies of others" in warnings_of(root)
    listed = str(lines(root.parent / "photographs.txt", photos))
    assert warnings_of(root, train=listed) == ""
    assert has(open_data(root, size=2, train=listed), photos)


@pytest.mark.parametrize(
    ("pattern", "groups"),
    [
        ("{}/images/{{c}}/{{n}}.png", ["amazon", "dslr", "webcam"]),
        ("train/{}/{{c}}/{{n}}.png", ["day", "night"]),
        ("set/{}/{{c}}/{{n}}.png", ["ann", "bob", "eve", "joe", "sue"]),
    ],
)
def test_a_deeper_level_that_could_be_the_classes_is_named(
    pattern, groups, root, open_data, warnings_of
):
    images = {}
    for group in groups:
        images |= pictures(root, pattern.format(group))
    said = warnings_of(root)
    assert "could be the folders inside them: heron, maple, otter" in said
    assert has(open_data(root, train=re.search("data.train='(.*)'", said)[1]), images)
    assert warnings_of(root, labels="folders") == ""
    assert open_data(root, size=2, labels="folders").classes == groups


@pytest.mark.parametrize("name", ["test", "results", ".NET", "recycler", "cache"])
@pytest.mark.parametrize("is_packed", [False, True], ids=["folders", "zip"])
def test_a_folder_that_is_dropped_for_its_name_is_named(
    name, is_packed, root, open_data, warnings_of
):
    images = pictures(root, "{c}/{n}.png", [*WORDS, name])
    if is_packed:
        root = write(root.parent / "set.zip", zipped(forms.files_in(root)))
    assert f"{name} is not taken for a class. If it is one, use data.labels" in warnings_of(root)
    assert has(open_data(root, labels="folders"), images)


@pytest.mark.parametrize(
    "typo", ["heron.", "herons", "hreon", "he ron", "heroin", "hero", "\uff48eron"]
)
def test_a_rare_class_whose_name_is_nearly_another_s_is_named(typo, root, warnings_of):
    images = pictures(root, "images/{c}{n}.png", numbers=range(6))
    rows = [f"{path},{c}" for path, (_, c) in images.items()]
    lines(root / "labels.csv", ["file,label", f"images/heron0.png,{typo}", *rows[1:]])
    assert f"The class {typo!r} has 1 of the images, and 'heron' has 5" in warnings_of(root)


def test_evaluation_and_a_named_pack_repeat_the_warnings(root, open_data, warnings_of):
    pictures(root, "{c}/{n}.png", [*WORDS, "results"])
    pack = open_data(root, size=2).folder
    assert "results is not taken" in warnings_of(root, training=False)
    assert "results is not taken" in warnings_of(pack)
