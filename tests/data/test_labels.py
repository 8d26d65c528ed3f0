import shutil

import pytest

from alexnet.data.classes import are_wordnet_ids, class_name, display_name, imagenet_classes
from alexnet.data.layouts import labels
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import contents, photographs, write

TRUTH = "ILSVRC2012_validation_ground_truth.txt"
LABEL_FILES = {
    "LOC_val_solution.csv": forms.kaggle,
    "val.txt": forms.caffe,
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


@pytest.mark.parametrize("name", LABEL_FILES)
def test_a_bad_line_is_named(name, tmp_path, open_data):
    root = tmp_path / "source"
    LABEL_FILES[name](root, photographs("train"), photographs("val"))
    lines = (root / name).read_text().splitlines()
    write(root / name, "\n".join([*lines[:2], "", "what is this", *lines[2:]]))
    with pytest.raises(UserError, match=f"{name}, line 4: .*'what is this'"):
        open_data(root)
    write(root / name, "\n".join(lines).encode("utf-16"))
    with pytest.raises(UserError, match=r"line 1: .*UTF-8"):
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


def test_classes_have_names():
    assert list(imagenet_classes()) == sorted(imagenet_classes())
    assert len(imagenet_classes()) == 1000
    assert (class_name("n01440764"), class_name("cat")) == ("tench", "cat")
    assert (display_name("n01440764"), display_name("cat")) == ("tench (n01440764)", "cat")
    assert are_wordnet_ids(["n01440764", "n99999999"])
    assert not are_wordnet_ids(["n01440764", "cat"])


def test_the_three_official_label_files_agree_on_all_images(shared_data):
    folder, ids = shared_data / "ilsvrc2012", list(imagenet_classes())
    devkit = labels.read_devkit(folder / "meta.mat", folder / TRUTH)
    assert len(devkit) == 50_000
    assert devkit["ilsvrc2012_val_00000001"] == "n01751748" == ids[65]
    assert devkit == labels.read_solution(folder / "LOC_val_solution.csv")
    caffe = labels.read_list(folder / "val.txt")
    assert devkit == {labels.image_key(path): ids[number] for _, path, number in caffe}
    assert labels.read_class_ids(folder / "LOC_synset_mapping.txt") == ids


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
