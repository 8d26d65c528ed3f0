"""Tables as people save them."""

import unicodedata

import pytest
from scipy.io import loadmat

from alexnet.data.classes import are_wordnet_ids, class_name, display_name, imagenet_classes
from alexnet.data.sources.imagenet import validation_classes
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import WORDS, labelled, lay, photographs, truth, write


def _own_table(root, train, val):
    lay(root, train, "train/photo {n}.jpg")
    lay(root, val, "val/shot {n}.jpg")
    rows = [f"photo {n}.jpg,{WORDS[p.class_id]},640" for n, p in enumerate(train)]
    rows += [f"shot {n}.jpg,{WORDS[p.class_id]},480" for n, p in enumerate(val)]
    write(root / "notes/what.csv", "\n".join(["file,species,width", *rows]))


def _own_lists(root, train, val):
    for split, photos in (("train", train), ("val", val)):
        lay(root, photos, f"images/{split} {{n}}.jpg")
        rows = (f"images/{split} {n}.jpg {forms.LABELS[p.class_id]}" for n, p in enumerate(photos))
        write(root / f"{split}.txt", "\n".join(rows))


LABEL_FILES = {"notes/what.csv": _own_table, "train.txt": _own_lists, "val.txt": _own_lists}


def _cells(separator, quote=""):
    def rewrite(line):
        separators = [each for each in ",\t" if each in line]
        cells = line.split(separators[0]) if separators else line.rsplit(" ", 1)
        return separator.join(f"{quote}{cell}{quote}" for cell in cells)

    return lambda text: "\n".join(map(rewrite, text.splitlines()))


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n;;\n"),
    "semicolons": _cells(";"),
    "quotes": _cells(",", '"'),
    "upper case": str.upper,
    "lower case": str.lower,
    "tabs": _cells("\t"),
    "bars": _cells(" | "),
    "a title": lambda text: "Labels of 2012, checked\n\n" + text,
    "accents apart": lambda text: unicodedata.normalize("NFD", text),
    "backslashes": lambda text: text.replace("/", "\\"),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_files_read_the_same_however_they_were_saved(name, tmp_path, open_data):
    root = tmp_path / "source"
    LABEL_FILES[name](root, photographs("train"), photographs("val"))
    text, expected = (root / name).read_text(), open_data(root).identity
    for way, rewrite in SAVED_AS.items():
        write(root / name, rewrite(text))
        assert open_data(root).identity == expected, way


def test_a_bad_line_or_encoding_is_named(root, open_data):
    _own_lists(root, photographs("train"), photographs("val"))
    lines = (root / "val.txt").read_text().splitlines()
    for content, cause in [
        ("\n".join([*lines[:2], "", "what is this", *lines[2:]]), "val.txt lists .* line 4"),
        ("\n".join([*lines, "images/val 0.jpg 7"]), "val.txt, line 1, and 7 in val.txt, line 10"),
        ("\n".join(lines).encode("utf-16"), "val.txt is not UTF-8"),
    ]:
        write(root / "val.txt", content)
        with pytest.raises(UserError, match=cause):
            open_data(root)


def _numbered_files(root, header, row):
    lay(root, photographs("train"), "train/{n}.jpg")
    rows = (
        row.format(n=n, m=23 - n, word=WORDS[p.class_id], label=[*WORDS].index(p.class_id))
        for n, p in enumerate(photographs("train"))
    )
    write(root / "labels.csv", "\n".join([header, *rows]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,dx", "{n},{word}"),
        ("label,image", "{word},{n}.jpg"),
        (",id,label,name", "{m},{n},{word},x"),
        ("id,predicted_label,label", "{n},{m},{word}"),
        ("id,class_id,class_name", "{n:06},{label},{word}"),
        ("", "C:\\Users\\me\\train\\{n}.png {word}"),
    ],
)
def test_a_table_s_columns_are_found(header, row, root, open_data):
    _numbered_files(root, header, row)
    data = open_data(root)
    assert sorted(labelled(data, data.train) + labelled(data, data.val)) == truth(
        photographs("train"), WORDS
    )


def test_blanks_may_part_more_than_two_columns(root, open_data):
    rows = []
    for split in ("train", "val"):
        lay(root, photographs(split), f"images/{split}{{n}}.jpg")
        rows += (
            f"{split}{n}.jpg {p.class_id[-3:]}x {split}" for n, p in enumerate(photographs(split))
        )
    write(root / "list.txt", "\n".join(rows))
    data = open_data(root)
    assert (data.classes, len(data.val)) == (["141x", "748x", "764x"], 9)


@pytest.mark.parametrize(
    ("cell", "cause"), [("about 1", "line 2: expected a number"), ("#N/A", "have no class")]
)
def test_a_word_among_numbers_is_named(cell, cause, root, open_data):
    _numbered_files(root, "id,label", "{n},{label}.0E+00")
    lines = (root / "labels.csv").read_text().splitlines()
    assert open_data(root).classes == ["000", "001", "002"]
    write(root / "labels.csv", "\n".join([lines[0], f"0,{cell}", *lines[2:]]))
    with pytest.raises(UserError, match=cause):
        open_data(root)


def test_two_columns_that_could_be_the_class_are_named(root, open_data):
    _numbered_files(root, "id,label_a,label_b", "{n},{word},{m}")
    with pytest.raises(UserError, match="could be the class: label_a, label_b"):
        open_data(root)
    _numbered_files(root, "id,species,Label", "{n},{m},{word}")
    assert open_data(root).classes == sorted(WORDS.values())


def test_a_table_never_labels_another_split_s_files_of_the_same_names(root, open_data):
    _numbered_files(root, "id,label", "{n},{word}")
    lay(root, photographs("val"), "test/{n}.jpg")
    write(root / "sample_submission.csv", "id,label\n" + "".join(f"{n},fish\n" for n in range(9)))
    assert open_data(root).classes == sorted(WORDS.values())
    with pytest.raises(UserError, match="Nothing gives a class"):
        open_data(root, training=False)


def test_classes_have_names():
    assert list(imagenet_classes()) == sorted(imagenet_classes())
    assert len(imagenet_classes()) == 1000
    assert (class_name("n01440764"), class_name("cat")) == ("tench", "cat")
    assert (display_name("n01440764"), display_name("cat")) == ("tench (n01440764)", "cat")
    assert are_wordnet_ids(["n01440764", "n99999999"])
    assert not are_wordnet_ids(["n01440764", "cat"])


def test_the_shipped_labels_are_those_of_the_three_official_files(shared_data):
    folder, ids = shared_data / "ilsvrc2012", list(imagenet_classes())
    caffe = [ids[int(line.split()[1])] for line in (folder / "val.txt").read_text().splitlines()]
    rows = sorted((folder / "LOC_val_solution.csv").read_text().splitlines()[1:])
    synsets = loadmat(folder / "meta.mat", squeeze_me=True)["synsets"]
    by_number = dict(zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True))
    numbers = (folder / "ILSVRC2012_validation_ground_truth.txt").read_text().split()
    devkit = [by_number[int(each)] for each in numbers]
    assert validation_classes() == caffe == [row.split(",")[1][:9] for row in rows] == devkit
    mapping = (folder / "LOC_synset_mapping.txt").read_text().splitlines()
    assert [line.split()[0] for line in mapping] == ids and len(caffe) == 50_000
