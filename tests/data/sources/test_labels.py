"""Sources of labels are checked against each other, and numbers are never taken on trust."""

import json
import shutil

import pytest

from alexnet.data.classes import imagenet_classes
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import DEVKIT_IDS, LABELS, WORDS, labelled, lay, photographs, truth, write

TRAIN, VAL = photographs("train"), photographs("val")
OWN = {class_id: number for number, class_id in enumerate(LABELS)}
FROM_ONE = {class_id: number for number, class_id in enumerate(LABELS, 1)}
ALL = "\n".join(imagenet_classes())


def _list(path, photos, labels, name="{p.name}"):
    rows = (f"{name.format(p=p, n=n)} {labels[p.class_id]}\n" for n, p in enumerate(photos))
    return write(path, "".join(rows))


def _anonymous_val(root, labels):
    lay(root, VAL, "val/v{n}.jpg")
    _list(root / "val.txt", VAL, labels, "v{n}.jpg")


@pytest.mark.parametrize("labels", [LABELS, OWN, WORDS, {each: each for each in LABELS}])
def test_a_table_must_agree_with_the_folders(labels, root, open_data):
    lay(root, TRAIN, "train/{id}/t{n}.jpg")
    moved = [TRAIN[0]._replace(class_id=min(LABELS.keys() - {TRAIN[0].class_id})), *TRAIN[1:]]
    write(
        root / "a.csv",
        "file label\n" + _list(root / "a.csv", TRAIN, labels, "t{n}.jpg").read_text(),
    )
    expected = open_data(root).identity
    write(
        root / "a.csv",
        "file label\n" + _list(root / "a.csv", moved, labels, "t{n}.jpg").read_text(),
    )
    with pytest.raises(UserError, match=r"(?s)differ on .*/t0\.jpg.*a\.csv.*data\.labels=folders"):
        open_data(root)
    assert open_data(root, labels="folders").identity == expected
    assert open_data(root, labels="a.csv").identity != expected


def test_two_tables_must_agree_unless_one_is_named(root, open_data):
    _anonymous_val(root, WORDS)
    _list(root / "old/val.txt", VAL, WORDS | {"n01751748": "fish"}, "v{n}.jpg")
    with pytest.raises(UserError, match=r"(?s)val/v\d\.jpg is fish .*data\.labels=val\.txt"):
        open_data(root, training=False)
    data = open_data(root, training=False, labels="val.txt")
    assert labelled(data, data.val) == truth(VAL, WORDS)


def test_one_of_several_columns_may_agree(folders, open_data):
    """As in the table that comes with Imagenette."""
    expected = open_data(folders).identity
    rows = [
        f"{split}/{p.class_id}/{p.name},{TRAIN[n % 5].class_id},{p.class_id},{split == 'val'}"
        for split, photos in (("train", TRAIN), ("val", VAL))
        for n, p in enumerate(photos)
    ]
    write(folders / "noisy.csv", "\n".join(["path,noisy_labels_50,noisy_labels_0,is_valid", *rows]))
    assert open_data(folders).identity == expected


def test_an_id_in_a_name_must_agree_with_a_folder_named_by_id(folders, root, open_data):
    image = next((folders / "train/n01440764").iterdir())
    image.rename(folders / "train/n01751748" / image.name)
    with pytest.raises(UserError, match=f"{image.name} lies in the wrong folder"):
        open_data(folders)
    lay(root, TRAIN, "{word}/{name}")
    shutil.move(root / "fish", root / "sea serpent")
    assert open_data(root).classes == ["papier hygiénique", "sea serpent"]


@pytest.mark.parametrize(
    "labels", [LABELS, OWN, FROM_ONE, DEVKIT_IDS, {c: n - 1 for c, n in DEVKIT_IDS.items()}]
)
def test_imagenet_s_names_settle_any_numbering(labels, root, open_data):
    forms.flat(root / "val", VAL)
    _list(root / "val.txt", VAL, labels)
    write(root / "synsets.txt", ALL)
    data = open_data(root, training=False)
    assert labelled(data, data.val) == truth(VAL)


@pytest.mark.parametrize(
    ("labels", "class_map", "trains"),
    [
        (LABELS, ALL, False),
        ({c: 2 - n for c, n in OWN.items()}, "\n".join(reversed(LABELS)), True),
        (FROM_ONE, json.dumps({n: c for c, n in FROM_ONE.items()}), False),
        (DEVKIT_IDS, "\n".join(f"{c} {n} name" for c, n in DEVKIT_IDS.items()), True),
    ],
    ids=range(4),
)
def test_lists_of_classes_settle_numbers(labels, class_map, trains, root, open_data):
    _anonymous_val(root, labels)
    if trains:
        forms.by_class(root / "train", TRAIN)
    if class_map:
        write(root / "synsets.txt", class_map)
    data = open_data(root, training=False)
    assert labelled(data, data.val) == truth(VAL)


@pytest.mark.parametrize("labels", [FROM_ONE, DEVKIT_IDS])
def test_numbers_without_evidence_are_refused(labels, root, open_data):
    _anonymous_val(root, labels)
    forms.by_class(root / "train", TRAIN)
    with pytest.raises(UserError, match=r"(?s)Nothing shows which classes.*data\.labels=FILE"):
        open_data(root)
    class_map = write(root.parent / "mine", "\n".join(f"{labels[c]},{c}" for c in LABELS))
    data = open_data(root, labels=str(class_map))
    assert labelled(data, data.val) == truth(VAL)


def test_a_subset_s_numbers_are_not_read_by_the_list_of_all_classes(root, open_data):
    _anonymous_val(root, OWN)
    write(root / "synsets.txt", ALL)
    data = open_data(root, training=False)
    assert (data.classes, data.aliases) == (["000", "001", "002"], {})


def test_numbered_folders_may_divide_imagenet_s_classes(root, open_data):
    for split, photos in (("train", TRAIN), ("val", VAL)):
        for n, p in enumerate(photos):
            write(root / split / (f"{n % 4}" * (split == "train")) / p.name, p.content)
    write(root / "val.txt", "".join(f"{p.name} {n % 4}\n" for n, p in enumerate(VAL)))
    data = open_data(root)
    assert (data.classes, data.val.labels.tolist()) == (list("0123"), [0, 0, 0, 1, 1, 2, 2, 3, 3])


def test_a_list_may_show_each_class_once(root, open_data):
    lay(root, TRAIN, "train/{label}/{n}.jpg")
    lay(root, once := list({p.class_id: p for p in VAL}.values()), "val/v{n}.jpg")
    _list(root / "val.txt", once, LABELS, "v{n}.jpg")
    data = open_data(root)
    assert labelled(data, data.val) == truth(once, {k: str(n) for k, n in LABELS.items()})


def test_a_number_may_be_a_folder_s_name(root, open_data):
    numbers = dict(zip(LABELS, ["1", "2", "10"], strict=True))
    for photo in TRAIN:
        write(root / "train" / numbers[photo.class_id] / photo.name, photo.content)
    _anonymous_val(root, numbers)
    data = open_data(root)
    assert labelled(data, data.val) == truth(VAL, numbers)


@pytest.mark.parametrize("labels", [LABELS, {each: each for each in LABELS}])
def test_imagenet_s_names_beat_a_table_unless_it_is_named(labels, root, open_data):
    wrong = [p._replace(class_id="n01440764") if "00000001" in p.name else p for p in VAL]
    forms.flat(root / "val", VAL)
    _list(root / "val.txt", wrong, labels)
    for key, photos in ((None, VAL), ("val.txt", wrong)):
        data = open_data(root, training=False, labels=key)
        assert labelled(data, data.val) == truth(photos)


@pytest.mark.parametrize("classes", [["animal", "animal", "thing"], ["000", "000", "001"]])
def test_imagenet_s_files_may_have_classes_of_one_s_own(classes, root, open_data):
    forms.flat(root / "val", VAL)
    _list(root / "val.txt", VAL, own := dict(zip(LABELS, classes, strict=True)))
    data = open_data(root, training=False)
    assert labelled(data, data.val) == truth(VAL, own)
