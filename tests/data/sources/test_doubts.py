"""Where a root may be meant in two ways, the run stops, and the keys that it prints work."""

import os

import pytest

from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import tar, write, zipped
from tests.data.layout import WORDS, has, lines, picture, pictures

PLAIN, TRAIN, VAL = "{c}/{n}.png", "train/{c}/{n}.png", "val/{c}/{n}.png"


def _files(root, others):
    """Images for each pattern, and a few bytes for any other file."""
    for each in others:
        if each.endswith((".png", ".jpg")):
            pictures(root, each)
        elif each.endswith("/"):
            (root / each).mkdir()
        else:
            write(root / each, "".join(f"{n} {n % 2}\n" for n in range(100, 118)))


# The training and the validation images, and what lies beside them.
ORDINARY = [
    (TRAIN, VAL, ["figure.png", "docs/{n}.png", "README.md", "source.rar", "splits.json"]),
    (TRAIN, None, ["test/{n}.png", "pred/{n}.png", "test.csv", "train.log", "split.py"]),
    (TRAIN, None, ["test/{c}/{n}.png", "training_history.csv", "val_loss.csv", "models/"]),
    ("seg_train/seg_train/{c}/{n}.png", None, ["seg_test/seg_test/{c}/{n}.png"]),
    ("{c}/day {n}/1.png", None, [".ipynb_checkpoints/{n}.png", "wandb/run/{n}.png"]),
    ("{c}/batch_{n}/IMG_1.png", None, ["@eaDir/{n}.png", "classes.txt"]),
    ("{c}/{c} photos/{n}.png", None, []),
    ("test_data/{c}/{n}.png", None, []),
    (TRAIN, None, ["train_labels.npy"]),
    ("{c}/raw/{c}_{n}.png", None, []),
    ("{c}/{c}_mask_{n}.png", None, []),
    ("train_201{n}/{c}/1.png", "val_2019/{c}/{n}.png", []),
    ("v2/{c}/train/{n}.png", "v2/{c}/valid/{n}.png", ["v2/{c}/test/{n}.png"]),
]


@pytest.mark.parametrize(("train", "val", "others"), ORDINARY)
def test_an_ordinary_set_needs_no_key(train, val, others, root, open_data):
    images = [pictures(root, each) for each in (train, val) if each]
    _files(root, others)
    assert has(open_data(root, size=2), *images)


@pytest.mark.parametrize(
    "classes",
    [
        ["with_mask", "without_mask"],
        ["mask", "no_mask"],
        ["bus", "bullet train", "test tube"],
        ["bus", "train"],
        ["class 1", "class 3"],
        ["A", "a"],
        ["main.py", "St.M", "a.log"],
    ],
)
@pytest.mark.parametrize("patterns", [[PLAIN], [TRAIN, VAL]])
def test_ordinary_classes_need_no_key(classes, patterns, root, open_data):
    images = [pictures(root, each, classes) for each in patterns]
    assert has(open_data(root, size=2), *images)


def test_numbers_in_a_log_or_a_list_of_classes_name_no_images(root, open_data):
    images = {k: v for n in range(12) for k, v in pictures(root, "{n}.png", [n % 2], [n]).items()}
    lines(root / "labels.csv", ["id,label", *(f"{n},{n % 2}" for n in range(12))])
    lines(root / "label_map.csv", ["id,label", "0,heron", "1,maple"])
    lines(root / "val_loss.csv", ["epoch,loss", *(f"{n},0.{n + 1}1" for n in range(5))])
    data = open_data(root)
    assert (
        has(data, {k: (crc, WORDS[c]) for k, (crc, c) in images.items()})
        and data.pack.manifest.held_out
    )


def test_an_archive_beside_its_unpacked_images_is_spare(root, open_data):
    images = pictures(root, TRAIN), pictures(root, VAL)
    write(root / "archive.zip", zipped(forms.files_in(root)))
    assert has(open_data(root, size=2), *images)


# The images that are meant, the file or the images in doubt, and the words of the refusal.
LEFT_OVER = [
    (PLAIN, "results/{n}.png", "results may be a class"),
    (PLAIN, "runs/detect/{n}.png", "runs may be a class"),
    (PLAIN, "val_old/{n}.png", "val_old may be a class"),
    (PLAIN, "test/{n}.png", "may be a class, or the test split"),
    (PLAIN, "heron_masks/{n}.png", "masks of heron"),
    (PLAIN, "préview (1).png", "have no class"),
    (PLAIN, "owl/", "owl is empty"),
    (PLAIN, "backup 2/{c}/{n}.png", "holds those classes again"),
    (TRAIN, "controle/{c}/{n}.png", "is in no split"),
    (TRAIN, "val/", "validation split val holds no images"),
    ("{c}/images/{n}.png", "{c}/masks/{n}.png", "masks or altered copies"),
    ("{c}/images/{n}.png", "{c}/labels/{n}.png", "masks or altered copies"),
    ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png", "masks or altered copies"),
    ("{c}/Scan{n}.png", "{c}/Scan{n}LungMask.png", "masks or altered copies"),
    ("{c}/{n}.jpg", "{c}/{n}.png", "masks or altered copies"),
    (PLAIN, "{c}/ground_truth/{n}.png", "masks or altered copies"),
    ("{c}/img_{n}.png", "{c}/mask_{n}.png", "masks or altered copies"),
    ("{c}/{n}_img.png", "{c}/{n}_seg.png", "masks or altered copies"),
    (PLAIN, "{c}/aug_{n}.png", "masks or altered copies"),
    (PLAIN, "test_list.mat", "may define the splits"),
    (PLAIN, "{c}/{n}_rot90.png", "masks or altered copies"),
    ("{c}/a{n}.png", "{c}/flipped_a{n}.png", "masks or altered copies"),
    (PLAIN, "{c}/Thumbnails/{n}.png", "masks or altered copies"),
    *(
        ("images/{c}/{n}.png", name, "may define the splits")
        for name in ("train_test_split.txt", "setid.mat", "splits/a.txt", "meta/val_indices.npy")
    ),
    (TRAIN, "validation.tfrecord", "may define the splits"),
    (TRAIN, "validation-00000-of-00001.parquet.crdownload", "unfinished download"),
    (TRAIN, "train/heron/9.png.part", "unfinished download"),
    (TRAIN, "blobs/0a1b.incomplete", "unfinished download"),
    (TRAIN, ".cache/huggingface/download/data/0a1b.incomplete", "unfinished download"),
    (TRAIN, "train/heron/more.7z", "no whole tar or zip"),
    (TRAIN, "val.tar.aa", "no whole tar or zip"),
    (TRAIN, "download.zip", "cut short or damaged"),
]


@pytest.mark.parametrize(("meant", "other", "cause"), LEFT_OVER)
def test_what_is_left_over_stops_the_run(meant, other, cause, root, open_data, remedies):
    images = pictures(root, meant)
    _files(root, [other])
    keys = remedies(root, cause)
    assert has(open_data(root, size=2, exclude=keys.pop("exclude")), images)
    for key in keys:  # the other reading
        assert len(open_data(root, size=2, **{key: keys[key]}).val)


def test_a_remedy_keeps_the_patterns_that_are_set(root, open_data, remedies):
    images = pictures(root, PLAIN)
    _files(root, ["results/{n}.png", "{c}/{n}_small.jpg"])
    assert has(
        open_data(root, **remedies(root, "results", exclude="*.jpg") | {"labels": None}), images
    )
    with pytest.raises(UserError, match=r"data\.exclude: masks matches nothing"):
        open_data(root, exclude=["results", "*.jpg", "masks"])


@pytest.mark.parametrize(
    ("pattern", "groups"),
    [
        ("{}/images/{{c}}/{{n}}.png", ["amazon", "dslr", "webcam"]),
        ("train/{}/{{c}}/{{n}}.png", ["day", "night"]),
        ("set/{}/{{c}}/{{n}}.png", ["ann", "bob", "eve", "joe", "sue"]),
    ],
)
def test_the_classes_may_lie_one_level_down(pattern, groups, root, open_data, remedies):
    images = {k: v for each in groups for k, v in pictures(root, pattern.format(each)).items()}
    keys = remedies(root, "or the folders inside them: heron, maple, otter")
    assert has(open_data(root, size=2, train=keys["train"]), images)
    assert open_data(root, size=2, labels=keys["labels"]).classes == groups


@pytest.mark.parametrize(
    "rivals", ["train train_aug", "a/train b/train", "train_v1 train_v2", "fold1/train fold2/train"]
)
def test_two_folders_may_be_the_split(rivals, root, open_data, remedies):
    first, _ = (pictures(root, f"{each}/{PLAIN}") for each in rivals.split())
    assert has(open_data(root, size=2, **remedies(root, "could be the train split")), first)


def _shard(path):
    files = {f"{c}/{path.name}{n}.png": picture() for c in WORDS for n in range(2)}
    if path.suffix == ".parquet":
        rows = [(content, None, n % 3) for n, content in enumerate(files.values())]
        forms.parquet_file(path, rows, list(WORDS))
    elif path.suffix:
        write(path, zipped(files) if path.suffix == ".zip" else tar(files))
    else:
        pictures(path, PLAIN)


@pytest.mark.parametrize(
    ("pattern", "present", "absent"),
    [
        ("train/data-{:05}-of-00003.parquet", [0, 1], [2]),
        ("train-{:05}-of-00002.parquet", [1], [0]),
        ("data/default/train/{:04}.parquet", [0, 3], [1, 2]),
        ("{:05}.tar", [0, 1, 3], [2]),
        ("train-{:04}.tar", [2, 3], [1]),
        ("set/train/shards/part{}.zip", [1, 3], [2]),
        ("train/batch_{}", [1, 2, 4], [3]),
        ("part{}/train", [1, 3], [2]),
    ],
)
def test_a_gap_in_numbered_parts_stops_the_run(pattern, present, absent, root, open_data, remedies):
    for number in present:
        _shard(root / pattern.format(number))
    fewer = open_data(root, size=2, **remedies(root, f"{len(absent)} of the numbered parts"))
    for number in absent:
        _shard(root / pattern.format(number))
    assert len(open_data(root, size=2).train) > len(fewer.train)


def test_a_gap_stops_the_run_also_among_the_parts_that_a_key_names(root, remedies):
    for name in ("a_0.tar", "a_2.tar", "b-00001-of-00002.parquet"):
        _shard(root / name)
    assert remedies(root, "a_1.tar", train="a_*", val="b-*") == {"exclude": "./a_1.tar"}


def test_images_in_no_list_stop_the_run(root, open_data, remedies):
    train, val, rest = (pictures(root, f"images/{{c}}/{each}{{n}}.png") for each in "abc")
    lines(root / "train.txt", train), lines(root / "val.txt", val)
    keys = remedies(root, "12 images are in no list")
    assert has(open_data(root, train=keys["train"]), train, val)
    assert has(open_data(root, exclude=keys["exclude"]), train | rest, val)


def test_a_list_of_some_of_a_folder_s_images_stops_the_run(root, open_data, remedies):
    train, val, rest = (pictures(root, each) for each in (TRAIN, VAL, "val/{c}/b{n}.png"))
    lines(root / "val.txt", [*val, *val])
    keys = remedies(root, "val.txt lists only 12 of the split's 24")
    assert has(open_data(root, val=keys["val"]), train, val)
    assert has(open_data(root, exclude=keys["exclude"]), train, val | rest)


def test_a_listed_image_that_is_not_there_stops_the_run(root, open_data, remedies):
    train, val = pictures(root, PLAIN), pictures(root, "{c}/v{n}.png")
    lines(root / "val.txt", ["owl/9.png", *val])
    assert has(open_data(root, **remedies(root, "'owl/9.png' in line 1")), train, val)


def test_folders_of_further_classes_stop_the_run(root, open_data, remedies):
    images, _ = (pictures(root, TRAIN), pictures(root, VAL)), pictures(root, "more/x{c}/{n}.png")
    assert has(open_data(root, exclude=remedies(root, "more holds")["exclude"]), *images)


def test_a_validation_image_that_only_its_table_has_stops_the_run(root, open_data, remedies):
    train, val = pictures(root, TRAIN), pictures(root, "val/{c}{n}.png")
    lines(root / "val.csv", ["file,label", "gone.png,heron", *(f"{k},{val[k][1]}" for k in val)])
    assert has(open_data(root, **remedies(root, "such as 'gone.png'")), train, val)


@pytest.mark.parametrize("typo", ["heron.", "herons", "hreon", "he ron", "heroin", "hero"])
def test_a_rare_class_may_be_a_slip(typo, root, open_data, remedies):
    images = pictures(root, "images/{c}{n}.png", numbers=range(6))
    rows = [f"{path},{c}" for path, (_, c) in images.items()]
    lines(root / "labels.csv", ["file,label", f"images/heron0.png,{typo}", *rows[1:]])
    assert typo in open_data(root, **remedies(root, f"{typo!r} may be a slip for 'heron'")).classes


def test_a_table_past_the_limit_is_not_read(root, open_data):
    images = pictures(root, "images/{c}{n}.png")
    table = lines(root / "labels.csv", (f"{path},{c}" for path, (_, c) in images.items()))
    os.truncate(table, 300 << 20)
    with pytest.raises(UserError, match=r"labels\.csv has 300 MB, and a table may have 256"):
        open_data(root)
