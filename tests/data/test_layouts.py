import io
import shutil
import sys
import tarfile

import pytest

from alexnet.data.classes import imagenet_classes
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import FORMS, LABELS, contents, photographs, tar, write

TRAIN, VAL = photographs("train"), photographs("val")
each_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "source"


@each_form
def test_each_form_gives_the_run_that_class_folders_give(form, root, folders, open_data):
    form(root, TRAIN, VAL)
    before = {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}
    for keys in ({}, {"classes": 2, "train_per_class": 3, "val_per_class": 2}):
        found, expected = open_data(root, **keys), open_data(folders, **keys)
        assert FORMS[form] in found.description
        assert (found.classes, found.identity) == (expected.classes, expected.identity)
        assert contents(found.train) == contents(expected.train)
        assert contents(found.val) == contents(expected.val)
        assert found.statistics.mean.equal(expected.statistics.mean)
    assert before == {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}


@each_form
def test_evaluation_prepares_only_validation_images(form, root, open_data):
    form(root, TRAIN, VAL)
    data = open_data(root, training=False)
    assert len(data.train) == 0
    found = [(data.classes[label], name) for name, label, _ in contents(data.val)]
    assert found == sorted((photo.class_id, photo.name) for photo in VAL)


@pytest.mark.parametrize(
    "form", [forms.class_folders, forms.kaggle, forms.caffe, forms.webdataset, forms.hugging_face]
)
def test_validation_images_alone_serve_evaluation_but_not_training(form, root, open_data):
    form(root, TRAIN, VAL)
    for path in list(root.rglob("*train*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert open_data(root, training=False).classes == list(LABELS)
    with pytest.raises(UserError, match="only validation images"):
        open_data(root)


def test_a_root_named_val_is_evaluated_whole(folders, open_data):
    assert len(open_data(folders / "val", training=False).val) == len(VAL)


@pytest.mark.parametrize("below", ["ILSVRC", "ILSVRC/Data/CLS-LOC"])
def test_kaggle_labels_are_found_above_the_root(below, root, open_data):
    forms.kaggle(root, TRAIN, VAL)
    assert len(open_data(root / below).val) == len(VAL)


@pytest.mark.parametrize("form", [forms.caffe, forms.kaggle, forms.half_unpacked])
def test_a_label_file_may_list_more_than_is_there(form, root, open_data):
    form(root, TRAIN, VAL)
    path = next(each for each in root.rglob(VAL[0].name) if each.parent.name == "val")
    path.unlink()
    assert len(open_data(root).val) == len(VAL) - 1
    write(path, VAL[0].content)
    assert len(open_data(root).val) == len(VAL)


@pytest.mark.parametrize(
    "form", [forms.caffe, forms.folders_and_caffe_val, forms.webdataset, forms.hugging_face]
)
def test_a_subset_numbered_from_zero_keeps_its_classes(form, root, folders, open_data, monkeypatch):
    for label, class_id in enumerate(LABELS):
        monkeypatch.setitem(LABELS, class_id, label)
    form(root, TRAIN, VAL)
    assert open_data(root).identity == open_data(folders).identity
    assert open_data(root, training=False, exif_rotation=False).classes == list(LABELS)


def test_a_list_of_classes_yields_only_to_the_training_files_own_ids(root, folders, open_data):
    forms.caffe(root, TRAIN, VAL)
    write(root / "synsets.txt", "\n".join(reversed(imagenet_classes())))
    assert open_data(root).identity == open_data(folders).identity
    shutil.rmtree(root / "train")
    (root / "train.txt").unlink()
    data = open_data(root, training=False)
    first = [name for name, *_ in contents(data.val)].index("ILSVRC2012_val_00000003.JPEG")
    assert data.classes[data.val.labels[first]] == "n15075141"  # label 0


def test_lists_of_other_images_have_numbered_classes(root, open_data):
    for number, photo in enumerate(TRAIN):
        write(root / "images" / f"photo {number}.jpg", photo.content)
    write(root / "train.txt", "".join(f"images/photo {i}.jpg {i % 12}\n" for i in range(24)))
    data = open_data(root)
    assert data.classes == [f"{number:03}" for number in range(12)]
    assert (len(data.train), len(data.val)) == (12, 12)


def test_parquet_without_file_names_takes_its_stated_classes(root, open_data):
    rows = [(photo.content, None, number % 2) for number, photo in enumerate(TRAIN)]
    forms.parquet_file(root / "train-0.parquet", rows, names=["dog", "cat"])
    forms.parquet_file(root / "validation-0.parquet", rows[:3], names=["dog", "cat"])
    data = open_data(root)
    assert [data.classes[label] for label in data.val.labels] == ["cat", "dog", "dog"]


def test_parquet_names_its_extra_and_its_faults(root, open_data, monkeypatch):
    forms.parquet_file(root / "validation-0.parquet", [(VAL[0].content, "a.jpg", -1)])
    with pytest.raises(UserError, match=r"a\.jpg in .*label is -1"):
        open_data(root, training=False)
    write(root / "validation-0.parquet", "version https://git-lfs")
    with pytest.raises(UserError, match=r"Cannot read .*validation-0"):
        open_data(root, training=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r'pip install "\.\[parquet\]"'):
        open_data(root, training=False)


@pytest.mark.parametrize("length", [0, 700, 1536, 2048])
def test_a_cut_archive_is_refused(length, root, open_data):
    forms.official_archives(root, TRAIN, VAL)
    write(root / "ILSVRC2012_img_val.tar", tar({p.name: bytes(1000) for p in VAL})[:length])
    with pytest.raises(UserError, match=r"img_val\.tar is cut short"):
        open_data(root)


def test_member_names_and_links_are_never_used_as_paths(root, tmp_path, open_data):
    forms.half_unpacked(root, TRAIN, VAL)
    outside = write(tmp_path / "outside.JPEG", VAL[0].content)
    names = ["../../escaped.JPEG", f"{tmp_path}/absolute.JPEG"]
    packed = io.BytesIO(tar(dict.fromkeys(names, TRAIN[0].content)))
    with tarfile.open(fileobj=packed, mode="a") as archive:
        link = tarfile.TarInfo("link.JPEG")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
    write(root / "train/n01440764.tar", packed.getvalue())
    data = open_data(root, max_unreadable=0.1)
    assert [data.train.name(i) for i in (0, 1)] == ["absolute.JPEG", "escaped.JPEG"]
    assert [line.split()[0] for line in data.skipped] == ["link.JPEG"]
    assert not [*tmp_path.parent.rglob("escaped.JPEG"), *tmp_path.glob("absolute.JPEG")]


@pytest.mark.parametrize("wrapper", ["", "./", "pets/all/"])
def test_an_archive_without_splits_has_the_classes_of_its_folders(wrapper, root, open_data):
    files = {f"{p.class_id}/{i % 2}/{p.name}": p.content for i, p in enumerate(TRAIN)}
    for name, content in files.items():
        write(root / "unpacked" / name, content)
    packed = write(root / "pets.tar", tar({wrapper + name: each for name, each in files.items()}))
    assert open_data(packed).identity == open_data(root / "unpacked").identity


def test_litter_and_loops_change_nothing(folders, open_data):
    before = open_data(folders).identity
    for litter in (
        "train/.ipynb_checkpoints/a.jpg",
        "train/__MACOSX/a.jpg",
        "train/.DS_Store",
        "train/n01440764/._a.JPEG",
        "train/n01440764/Thumbs.db",
        "train/n01440764/notes.txt",
        "val/README",
    ):
        write(folders / litter, "litter")
    (folders / "train/n01440764/loop").symlink_to(folders / "train/n01440764")
    assert open_data(folders).identity == before


def test_validation_may_lack_a_class(folders, open_data):
    shutil.rmtree(folders / "val/n01440764")
    assert sorted(set(open_data(folders).val.labels)) == [1, 2]


def _flatten_val(root):
    shutil.rmtree(root / "val")
    forms.flat(root / "val", VAL)


def _keep_one_class(root):
    for class_id in list(LABELS)[1:]:
        shutil.rmtree(root / "train" / class_id)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/n01443537").mkdir(), r"goldfish \(n01443537\) is empty"),
        (lambda root: write(root / "val/cat/a.jpg", VAL[0].content), "training lacks: cat"),
        (lambda root: (root / "train/gone").symlink_to("nowhere"), "leads nowhere"),
        (lambda root: shutil.copytree(root / "val", root / "valid"), "could be the val split"),
        (lambda root: write(root / "val/a.jpg", VAL[0].content), "no class folder"),
        (_flatten_val, "there are no labels"),
        (_keep_one_class, r"only one class, tench \(n01440764\)"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_faulty_root_is_explained(spoil, message, folders, open_data):
    spoil(folders)
    with pytest.raises(UserError, match=message):
        open_data(folders)


def test_a_wrong_root_is_explained(folders, open_data):
    with pytest.raises(UserError, match=r"Found no data set in .* holds n01440764_"):
        open_data(folders / "train/n01440764")
    with pytest.raises(UserError, match="is the file"):
        open_data(write(folders / "images.zip", "PK"))
    with pytest.raises(UserError, match=r"needs data\.root"):
        open_data(None)


def test_a_class_may_be_called_train(root, open_data):
    forms.flat(root / "train", TRAIN)
    forms.flat(root / "bus", VAL)
    assert open_data(root).classes == ["bus", "train"]


def test_a_caffe_list_counts_each_validation_image_once(root, open_data, log):
    forms.caffe(root, TRAIN, VAL)
    lines = (root / "val.txt").read_text().splitlines()
    write(root / "val.txt", "\n".join(lines[1:] + lines[1:]))
    assert len(open_data(root).val) == len(VAL) - 1
    assert f"not in {root}/val.txt, such as {root}/val/{VAL[0].name}" in log.text
    write(root / "val.txt", "\n".join([*lines, f"{VAL[0].name} 7"]))
    with pytest.raises(UserError, match="line 10: an earlier line"):
        open_data(root)
