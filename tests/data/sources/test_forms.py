"""ImageNet in each of its forms, and what else may lie under a root."""

import io
import json
import shutil
import sys
import tarfile
import unicodedata

import pytest
from PIL import Image

from alexnet.data.sources.folder import tree
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import (
    FORMS,
    LABELS,
    WORDS,
    contents,
    labelled,
    lay,
    photographs,
    tar,
    truth,
    write,
)

TRAIN, VAL = photographs("train"), photographs("val")
each_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)


@each_form
def test_each_form_gives_the_run_that_class_folders_give(form, root, folders, open_data):
    form(root, TRAIN, VAL)
    before = {path: path.stat().st_mtime_ns for path in [root, *root.rglob("*")]}
    for keys in ({}, {"classes": 2, "train_per_class": 3, "val_per_class": 2}):
        found, expected = open_data(root, **keys), open_data(folders, **keys)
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
    with pytest.raises(UserError, match="has no training images"):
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
    forms.parquet_file(
        root / "validation-0.parquet",
        [(p.content, None, n % 2) for n, p in enumerate(VAL[:3])],
        names=["dog", "cat"],
    )
    data = open_data(root)
    assert [data.classes[label] for label in data.val.labels] == ["cat", "dog", "dog"]


def test_parquet_names_its_extra_and_its_faults(root, open_data, monkeypatch):
    forms.parquet_file(root / "validation-0.parquet", [(VAL[0].content, "a.jpg", -1)])
    with pytest.raises(UserError, match=r"Nothing gives a class .*parquet/a\.jpg"):
        open_data(root, training=False)
    write(root / "validation-0.parquet", "version https://git-lfs")
    with pytest.raises(UserError, match=r"validation-0.parquet is cut short"):
        open_data(root, training=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r'pip install "\.\[parquet\]"'):
        open_data(root, training=False)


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


def test_ignored_files_and_loops_change_nothing(folders, open_data):
    before = open_data(folders).identity
    for ignored in (
        "train/.ipynb_checkpoints/a.jpg",
        "train/__MACOSX/a.jpg",
        "train/.DS_Store",
        "train/n01440764/._a.JPEG",
        "train/n01440764/Thumbs.db",
        "train/n01440764/notes.txt",
        "val/README",
    ):
        write(folders / ignored, "ignored")
    (folders / "train/n01440764/loop").symlink_to(folders / "train/n01440764")
    assert open_data(folders).identity == before


@pytest.mark.parametrize(
    "tool",
    [
        "$RECYCLE.BIN/a.jpg",
        "System Volume Information/a.jpg",
        "wandb/run/a.png",
        "runs/first/a.png",
    ],
)
def test_a_tool_s_folder_is_no_class(tool, root, open_data):
    lay(root, TRAIN, "{word}/{n}.jpg")
    write(root / tool, TRAIN[0].content)
    write(root / "runs/first/steps.jsonl", "{}")
    assert open_data(root).classes == sorted(WORDS.values())


@pytest.mark.parametrize(
    "form",
    [
        forms.half_unpacked,
        forms.caffe,
        forms.webdataset,
        forms.hugging_face,
        forms.tiny_imagenet,
        forms.table_of_splits,
    ],
)
@pytest.mark.parametrize("name", ["set.zip", "set.tar.gz"])
def test_what_reads_as_a_tree_reads_inside_an_archive(form, name, root, folders, open_data):
    form(root, TRAIN, VAL)
    files = forms.files_in(root)
    packed = forms.zipped(files) if name == "set.zip" else tar(files, "w:gz")
    assert open_data(write(root.parent / name, packed)).identity == open_data(folders).identity


def test_links_inside_an_archive_lead_to_its_members(root, folders, open_data):
    lay(root, TRAIN, "blobs/{n}")
    forms.by_class(root / "set/val", VAL)
    (root / "set/train").mkdir()
    for number, photo in enumerate(TRAIN):
        (link := root / "set/train" / photo.class_id / photo.name).parent.mkdir(exist_ok=True)
        link.symlink_to(f"../../../blobs/{number}") if number % 2 else link.hardlink_to(
            root / f"blobs/{number}"
        )
    packed = shutil.make_archive(root.parent / "set", "gztar", root)
    assert open_data(packed).identity == open_data(root).identity == open_data(folders).identity


def test_each_archive_is_listed_once_and_only_if_needed(root, open_data, monkeypatch):
    forms.official_archives(root, TRAIN, VAL)
    listed, members = [], tree.members
    monkeypatch.setattr(tree, "members", lambda path: listed.append(path) or members(path))
    open_data(root, training=False)
    assert listed == [f"{root}/ILSVRC2012_{e}" for e in ("devkit_t12.tar.gz", "img_val.tar")]
    listed.clear()
    open_data(root)
    assert len(listed) == len(set(listed)) == 3


@pytest.mark.parametrize("writer", ["new_stream", "new_file"])
def test_arrow_files_name_their_own_columns(writer, root, open_data):
    import pyarrow as pa

    features = {
        "photo": {"_type": "Image"},
        "kind": {"_type": "ClassLabel", "names": [*WORDS.values()]},
    }
    for name, photos in (("train", TRAIN), ("validation", VAL)):
        rows = [
            {"photo": {"bytes": p.content}, "label": 0, "kind": [*WORDS].index(p.class_id)}
            for p in photos
        ]
        table = pa.Table.from_pylist(
            rows, metadata={"huggingface": json.dumps({"info": {"features": features}})}
        )
        with getattr(pa.ipc, writer)(
            str(write(root / name / "data-00000-of-00001.arrow", b"")), table.schema
        ) as file:
            file.write_table(table, max_chunksize=5)
    data = open_data(root)
    assert (labelled(data, data.train), labelled(data, data.val)) == (
        truth(TRAIN, WORDS),
        truth(VAL, WORDS),
    )


def test_accents_are_compared_in_one_form_and_kept_as_they_were(root, open_data):
    lay(root, TRAIN, "train/{word}/{n}.jpg")
    word = WORDS["n15075141"]
    (root / "train" / word).rename(root / "train" / (apart := unicodedata.normalize("NFD", word)))
    assert apart in open_data(root).classes
    lay(root, VAL, "val/{word}/{n}.jpg")
    data = open_data(root)
    assert labelled(data, data.val) == truth(VAL, WORDS)


@pytest.mark.parametrize("kind", ["PPM", "TGA", "PCX", "QOI"])
def test_an_image_may_have_any_ending_that_pillow_knows(kind, folders, open_data):
    ending = next(e for e, each in Image.registered_extensions().items() if each == kind)
    write(folders / f"train/n01440764/scan{ending}", forms.encode(forms.noise(0), kind))
    write(folders / "train/n01440764/weights.h5", "no photograph")
    data = open_data(folders)
    assert (len(data.train), data.skipped) == (len(TRAIN) + 1, [])


@pytest.mark.parametrize(
    ("first", "second", "remedy"),
    [
        ("lernen", "pruefen", "data.train and data.val"),
        ("train_256", "train_512", "data.train"),
        ("a/train", "b/train", "data.train="),
    ],
)
def test_an_unclear_split_is_refused_and_can_be_named(
    first, second, remedy, root, folders, open_data
):
    forms.by_class(root / first, TRAIN)
    forms.by_class(root / second, VAL)
    with pytest.raises(UserError, match=remedy):
        open_data(root)
    expected = open_data(folders).identity
    assert open_data(root, train=first, val=second).identity == expected
    assert open_data(train=str(root / first), val=str(root / second)).identity == expected
    packed = write(root.parent / "set.zip", forms.zipped(forms.files_in(root)))
    assert open_data(packed, train=f"{first[:-1]}*", val=second).identity == expected


def test_the_plan_is_printed_before_the_work(folders, open_data, log):
    forms.flat(folders / "test", VAL)
    write(folders / "ILSVRC2012_img_train_t3.tar", tar({"a.jpg": VAL[0].content}))
    write(folders / "README.md", "Hello")
    open_data(folders), open_data(folders)
    assert log.messages[0].splitlines()[1:] == [
        "  Classes: 3, such as tench (n01440764), sea snake (n01751748), toilet tissue (n15075141)",
        "  Training: 24 images in train, labelled by class folders",
        "  Validation: 9 images in val, labelled by class folders",
        "  Not used: ILSVRC2012_img_train_t3.tar, README.md, test",
    ]
    assert log.messages[1].startswith("Preparing 33 images") and len(log.messages) == 2


def test_validation_may_lack_a_class(folders, open_data):
    shutil.rmtree(folders / "val/n01440764")
    assert sorted(set(open_data(folders).val.labels)) == [1, 2]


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
        (
            lambda root: write(root / "val/a.jpg", VAL[0].content),
            "have no class, such as val/a.jpg",
        ),
        (_keep_one_class, r"only one class, tench \(n01440764\)"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_faulty_root_is_explained(spoil, message, folders, open_data):
    spoil(folders)
    with pytest.raises(UserError, match=message):
        open_data(folders)


def test_a_wrong_root_is_explained(folders, open_data):
    with pytest.raises(UserError, match=r"only one class, tench"):
        open_data(folders / "train/n01440764")
    with pytest.raises(UserError, match="is the file"):
        open_data(write(folders / "images.rar", "Rar!"))
    with pytest.raises(UserError, match=r"Found no images in .* holds notes\.txt"):
        open_data(write(folders / "empty/notes.txt", "text").parent)
    with pytest.raises(UserError, match=r"needs data\.root"):
        open_data(None)
