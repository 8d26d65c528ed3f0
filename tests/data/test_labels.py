import shutil
import unicodedata
import zipfile

import pytest

from alexnet.data.classes import are_wordnet_ids, class_name, display_name, imagenet_classes
from alexnet.data.fingerprint import Fingerprint
from alexnet.data.sources.containers.listing import Listing
from alexnet.data.sources.ground_truth import known_classes
from alexnet.data.sources.places import Request
from alexnet.data.sources.plan import make_plan
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import WORDS, contents, labelled, lay, photographs, truth, write

TRUTH = "ILSVRC2012_validation_ground_truth.txt"


def _own_table(root, train, val):
    lay(root, train, "train/photo {n}.jpg")
    lay(root, val, "val/shot {n}.jpg")
    rows = [f"photo {n}.jpg,{WORDS[p.class_id]},640" for n, p in enumerate(train)]
    rows += [f"shot {n}.jpg,{WORDS[p.class_id]},480" for n, p in enumerate(val)]
    write(root / "notes/what is what", "\n".join(["file,species,width", *rows]))


LABEL_FILES = {
    "LOC_val_solution.csv": forms.kaggle,
    "val.txt": forms.caffe,
    "notes/what is what": _own_table,
    "train.txt": forms.caffe,
    "val/val_annotations.txt": forms.tiny_imagenet,
    f"ILSVRC2012_devkit_t12/data/{TRUTH}": forms.half_unpacked,
}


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


@pytest.mark.parametrize("name", [each for each in LABEL_FILES if "what" not in each])
def test_a_bad_line_is_named(name, tmp_path, open_data):
    root = tmp_path / "source"
    LABEL_FILES[name](root, photographs("train"), photographs("val"))
    lines = (root / name).read_text().splitlines()
    write(root / name, "\n".join([*lines[:2], "", "what is this", *lines[2:]]))
    with pytest.raises(UserError, match=f"{name}, line 4: .*'what is this'"):
        open_data(root)
    write(root / name, "\n".join(lines).encode("utf-16"))
    with pytest.raises(UserError, match=f"{name} is not UTF-8"):
        open_data(root)


def test_an_image_needs_exactly_one_label(tmp_path, open_data):
    root = tmp_path / "source"
    forms.kaggle(root, photographs("train"), photographs("val"))
    file = root / "LOC_val_solution.csv"
    lines = file.read_text().splitlines()
    write(file, "\n".join(lines[:-1]))
    with pytest.raises(UserError, match=f"no label for .*{lines[-1].split(',')[0]}"):
        open_data(root)
    write(file, "\n".join([*lines, "ILSVRC2012_val_00000001,n01443537"]))
    with pytest.raises(UserError, match="line 11: an earlier line"):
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
    write(root / "list", "\n".join(rows))
    data = open_data(root)
    assert (data.classes, len(data.val)) == (["141x", "748x", "764x"], 9)


@pytest.mark.parametrize(
    ("cell", "cause"), [("about 1", "line 2: expected a number"), ("#N/A", "no label for")]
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
    with pytest.raises(
        UserError, match=r"(?s)could be the class: 'label_a', 'label_b'.*data\.labels"
    ):
        open_data(root)
    _numbered_files(root, "id,species,Label", "{n},{m},{word}")
    assert open_data(root).classes == sorted(WORDS.values())


def test_a_table_never_labels_another_split_s_files_of_the_same_names(root, open_data):
    _numbered_files(root, "id,label", "{n},{word}")
    lay(root, photographs("val"), "test/{n}.jpg")
    write(root / "sample_submission.csv", "id,label\n" + "".join(f"{n},fish\n" for n in range(9)))
    assert open_data(root).classes == sorted(WORDS.values())
    with pytest.raises(UserError, match="there are no labels"):
        open_data(root, whole=True)
    lay(root, photographs("train")[::-1], "test/{n}.jpg")
    with pytest.raises(
        UserError, match=r"(?s)several splits have an image of this name.*data\.train"
    ):
        open_data(root)
    assert open_data(root, train="train", labels="labels.csv").classes == sorted(WORDS.values())


def test_classes_have_names():
    assert list(imagenet_classes()) == sorted(imagenet_classes())
    assert len(imagenet_classes()) == 1000
    assert (class_name("n01440764"), class_name("cat")) == ("tench", "cat")
    assert (display_name("n01440764"), display_name("cat")) == ("tench (n01440764)", "cat")
    assert are_wordnet_ids(["n01440764", "n99999999"])
    assert not are_wordnet_ids(["n01440764", "cat"])


def test_the_three_official_label_files_agree_on_all_images(shared_data, tmp_path):
    folder, ids, found = shared_data / "ilsvrc2012", list(imagenet_classes()), []
    with zipfile.ZipFile(tmp_path / "val.zip", "w") as archive:
        for number in range(1, 50_001):
            archive.writestr(f"ILSVRC2012_val_{number:08}.JPEG", b"\xff\xd8\xff")
    for files in ([TRUTH, "meta.mat"], ["LOC_val_solution.csv"], ["val.txt"]):
        root = tmp_path / files[0]
        root.mkdir()
        for path in (tmp_path / "val.zip", *(folder / name for name in files)):
            shutil.copy(path, root)
        source = make_plan(
            Listing(Fingerprint()), Request(root, "validation", imagenet=True)
        ).source
        found.append({int(entry.name[-13:-5]): entry.class_id for entry in source.val})
    devkit, kaggle, caffe = found
    assert len(devkit) == 50_000 and devkit == kaggle == caffe
    assert devkit[1] == "n01751748" == ids[65]
    assert all(devkit[number] == each for number, each in known_classes().items())
    mapping = (folder / "LOC_synset_mapping.txt").read_text().splitlines()
    assert [line.split()[0] for line in mapping] == ids


def test_real_images_give_one_result_through_each_label_file(shared_data, tmp_path, open_data):
    folder, results = shared_data / "ilsvrc2012", []
    for files in ([TRUTH, "meta.mat"], ["LOC_val_solution.csv"], ["val.txt"]):
        root = tmp_path / files[0]
        root.mkdir()
        (root / "val").symlink_to(folder / "val")
        for name in files:
            shutil.copy(folder / name, root)
        data = open_data(root, size=64, training=False)
        assert files[0] in data.description
        results.append((data.identity, data.classes, contents(data.val)))
    assert len(results[0][2]) == 100
    assert results[0] == results[1] == results[2]
