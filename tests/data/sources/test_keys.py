"""What the data or a key declares stands."""

import itertools
import json

import pytest

from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import write, zipped
from tests.data.layout import WORDS, has, lines, picture, pictures


def _parquet(path, labels, names):
    forms.parquet_file(path, [(picture(), None, label) for label in labels], names)


def _table(root, labels):
    for number in range(len(labels)):
        write(root / f"images/p{number}.png", picture())
    lines(root / "labels.csv", ["file,label", *(f"p{n}.png,{e}" for n, e in enumerate(labels))])


@pytest.mark.parametrize(
    "names",
    [
        ["A", "B", "a", "b"],
        ["Sea lion", "sea lion", "sea-lion", "sea_lion"],
        ["01", "1", "1.0", "2"],
        ["N/A", "heron", "nan", "null"],
    ],
)
def test_the_classes_of_a_parquet_file_are_never_merged(names, root, open_data):
    _parquet(root / "train.parquet", [0, 1, 2, 3], names)
    _parquet(root / "validation.parquet", [2, 3], names)
    data = open_data(root)
    assert (data.classes, data.val.labels.tolist()) == (names, [2, 3])


def test_the_classes_of_a_class_map_are_never_merged(root, open_data):
    _table(root, [0, 1, 2] * 3)
    lines(root / "classes.txt", names := ["Polish", "heron", "polish"])
    assert open_data(root).classes == names
    _table(root, names * 3)
    assert open_data(root).classes == names


def test_a_table_s_spellings_are_merged_only_if_they_are_strays(root, open_data, log):
    _table(root, ["HERON", "\uff48eron", "Maple", *["heron", "maple"] * 3])
    assert open_data(root).classes == ["heron", "maple"]
    assert "'Maple' and 'maple' are one class" in log.text
    _table(root, ["A", "a", "b"] * 3)
    assert open_data(root).classes == ["A", "a", "b"]


@pytest.mark.parametrize("names", [["Heron", "heron"], ["AA", "Aa"], ["a b", "a_b"]])
def test_spellings_that_may_be_two_classes_stop_the_run(names, root, open_data, remedies):
    _table(root, [*names, "maple"] * 3)
    keys = remedies(root, "may be two classes")
    assert open_data(root, **keys).classes == [*names, "maple"]


@pytest.mark.parametrize("names", [["01", "001", "2"], ["1", '"1,000"', "10"], ["1", "1.000", "2"]])
def test_numbers_that_differ_are_never_joined(names, root, open_data):
    _table(root, names * 3)
    assert len(open_data(root, labels="labels.csv").classes) == 3


def test_a_readme_s_pictures_are_no_class(root, open_data, remedies):
    images = pictures(root, "{c}/{n}.png")
    pictures(root, "gallery/{n}.png", numbers=[0])
    lines(root / "README.md", ["![A heron](gallery/0.png)"])
    assert has(open_data(root, exclude=remedies(root, "pictures of a document")["exclude"]), images)


def test_a_table_that_labels_most_images_is_not_passed_over(root, remedies):
    images = pictures(root, "{c}/{c}{n}.png", ["disk1", "disk2"], range(10))
    rows = [f"{path},{('heron', 'maple')[n % 2]}" for n, path in enumerate(images)]
    lines(root / "labels.csv", ["file,label", *rows[:-4]])
    assert "labels" in remedies(root, "labels.csv")


def test_masks_beside_a_given_split_stop_the_run(root, remedies):
    for split, ending in itertools.product(("train", "val"), ("jpg", "png")):
        pictures(root, f"{split}/{{c}}/{{n}}.{ending}")
    assert "exclude" in remedies(root, "masks")


@pytest.mark.parametrize("names", [["heron", "maple"], None])
@pytest.mark.parametrize("mark", [-1, None])
def test_an_unlabelled_row_is_left_out_aloud(mark, names, root, open_data, log):
    _parquet(root / "train.parquet", [0, 1, mark] * 3, names)
    _parquet(root / "validation.parquet", [0, 1, mark], names)
    data = open_data(root, size=2)
    assert "Left out: 3 images that are marked as unlabelled" in log.text
    assert (len(data.classes), len(data.train), len(data.val)) == (2, 6, 2)


@pytest.mark.parametrize("mark", [-1, "", None, "unlabeled", "NaN"])
def test_no_mark_for_a_missing_label_is_a_class(mark, root, open_data):
    _table(root, ["heron", "maple", mark or ""] * 3)
    with pytest.raises(UserError, match=r"3 images have no class, such as images/p2\.png"):
        open_data(root)
    (root / "labels.csv").unlink()
    for number, label in enumerate(["heron", "maple", mark] * 3):
        write(root / f"images/p{number}.json", json.dumps({"label": label}))
    assert open_data(root).classes == ["heron", "maple"]


def test_a_label_past_the_declared_classes_is_refused(root, open_data):
    _parquet(root / "train.parquet", [0, 1, 2] * 3, ["heron", "maple"])
    with pytest.raises(UserError, match="the label 2, but declares only 2 classes"):
        open_data(root)


@pytest.mark.parametrize(
    "classes",
    [
        ["valid", "invalid"],
        ["bus", "test", "train"],
        ["test", "train", "val"],
        ["data", "images", "outputs"],
        ["test1", "test2"],
        ["batch_1", "batch_2"],
    ],
)
@pytest.mark.parametrize("splits", [[""], ["set/"], ["train/", "val/"]])
def test_folders_are_the_classes_whatever_they_are_called(classes, splits, root, open_data):
    images = [pictures(root, split + "{c}/{n}.png", classes) for split in splits]
    assert has(open_data(root, labels="folders", size=2), *images)


def test_a_class_called_like_a_split_may_hold_folders(root, open_data):
    images = pictures(root, "{c}/day{n}/1.png", ["valid", "invalid"])
    assert has(open_data(root, labels="folders"), images)


def test_the_refusal_of_such_classes_names_the_key(root, open_data):
    pictures(root, "{c}/{n}.png", ["valid", "invalid"])
    with pytest.raises(UserError, match=r"data\.labels=folders"):
        open_data(root)


@pytest.mark.parametrize("name", ["{c}.{n}.jpg", "{c}_{n:03}.png", "{c} ({n}).JPG", "{c}{n}.png"])
def test_file_names_give_the_classes(name, root, open_data):
    images = pictures(root, "train/" + name, ["cat", "great_dane", "St. Bernard"])
    pictures(root, "test1/{n}.jpg", ["cat"])
    with pytest.raises(UserError, match=r"data\.labels=file_names"):
        open_data(root)
    assert has(open_data(root, labels="file_names"), images)
    assert has(open_data(train=str(root / "train"), labels="file_names"), images)


def test_file_names_beat_folders_and_tables(root, open_data):
    train, val = (pictures(root, split + "/day{n}/{c}-{n}.png") for split in ("train", "val"))
    lines(root / "labels.csv", ["file,label", *(f"{path},x{len(path)}" for path in train)])
    assert has(open_data(root, labels="file_names"), train, val)


def _some(images, *numbers):
    return {path: images[path] for path in images if int(path[-5]) in numbers}


@pytest.mark.parametrize("row", ["{path}", "{short}", "/elsewhere/{path} {label}", "{path};{c}"])
@pytest.mark.parametrize("is_packed", [False, True], ids=["folders", "zip"])
def test_lists_divide_one_folder(row, is_packed, root, open_data):
    images = pictures(root, "images/{c}/{n}.png", numbers=range(6))
    parts = {"a": _some(images, 0, 1), "b": _some(images, 2), "rest": _some(images, 0, 1, 3, 4, 5)}
    for name in "ab":
        keys = [(p, p[7:-4], WORDS.index(c), c) for p, (_, c) in parts[name].items()]
        lines(
            root / "meta" / name, (row.format(path=p, short=s, label=k, c=c) for p, s, k, c in keys)
        )
    if is_packed:
        root = write(root.parent / "set.zip", zipped(forms.files_in(root)))
    assert has(open_data(root, val="meta/b", training=False), {}, parts["b"])
    assert has(open_data(root, train="meta/a", val="meta/b"), parts["a"], parts["b"])
    assert has(open_data(root, val="meta/b"), parts["rest"], parts["b"])
    assert has(open_data(root, train="meta/a"), parts["a"])


def test_a_named_list_beats_those_that_are_found(root, open_data):
    images = pictures(root, "images/{c}/{n}.png")
    for name, numbers in {"train": (0, 1), "val": (2,), "test": (3,), "mine": (1,)}.items():
        lines(root / f"{name}.txt", _some(images, *numbers))
    assert has(open_data(root, val="test.txt"), _some(images, 0, 1), _some(images, 3))
    assert has(open_data(root, val="mine.txt"), _some(images, 0), _some(images, 1))
    assert has(open_data(root, train="test.txt"), _some(images, 3), _some(images, 2))
    paths = {"train": str(root / "val.txt"), "val": str(root / "train.txt")}
    assert has(open_data(**paths), _some(images, 2), _some(images, 0, 1))


def test_a_list_finds_the_split_folder_of_its_images(root, open_data):
    train, val, test = (pictures(root, f"{s}/{{c}}/{{n}}.png") for s in ("train", "val", "test"))
    lines(root / "few", few := _some(train, 0))
    lines(root / "both", both := _some(train, 1) | _some(val, 1))
    lines(root / "meta/test.txt", (path.partition("/")[2] for path in _some(test, 2)))
    assert has(open_data(root, train="few"), few, val)
    assert has(open_data(root, val="few"), _some(train, 1, 2, 3), few)
    assert has(open_data(root, val="meta/test.txt"), train, _some(test, 2))
    assert has(open_data(root, train="few", val="both"), few, both)


def test_a_list_is_read_within_the_folder_that_data_train_names(root, open_data):
    images = pictures(root, "images/{c}_{n}.jpg")
    pictures(root, "trimaps/{c}_{n}.png")
    lines(root / "a", (path[7:-4] for path in _some(images, 3)))
    data = open_data(root, train="images", val="a", labels="file_names")
    assert has(data, _some(images, 0, 1, 2), _some(images, 3))


def test_a_list_may_hold_the_labels_and_a_column_of_splits(root, open_data):
    images = pictures(root, "images/{c}{n}.png")
    rows = (f"{p},{c},{'train' if p[-5] < '3' else 'test'}" for p, (_, c) in images.items())
    lines(root / "all.csv", ["file,label,split", *rows])
    assert has(open_data(root, val="all.csv"), _some(images, 0, 1, 2), _some(images, 3))


def test_a_faulty_list_is_explained(root, open_data):
    images = pictures(root, "images/{c}/{n}.png")
    lines(root / "a", ["owl/9.png"])
    with pytest.raises(UserError, match="a names no image in"):
        open_data(root, val="a")
    lines(root / "a", ["1.png"])
    with pytest.raises(UserError, match=r"'1\.png' could be"):
        open_data(root, val="a")
    lines(root / "a", _some(images, 0, 1))
    with pytest.raises(UserError, match="are copies of training images"):
        open_data(root, train="a", val="a")
