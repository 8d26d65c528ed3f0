import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from alexnet.config import cli
from alexnet.data.config import DataConfig
from alexnet.data.packs import packing
from alexnet.data.sources import imagenet
from alexnet.errors import UserError
from tests.data.forms import LABELS, labelled, photographs, truth, write
from tests.data.layout import pictures


def _names(images):
    return [images.name(i) for i in range(len(images))]


def test_order_is_by_class_and_then_by_file_name(folders, open_data):
    data = open_data(folders)
    found = zip((data.classes[each] for each in data.train.labels), _names(data.train), strict=True)
    assert list(found) == sorted((photo.class_id, photo.name) for photo in photographs("train"))


def test_subsets_are_seeded_and_nest(folders, open_data):
    small = open_data(folders, classes=2, train_per_class=2, val_per_class=1)
    assert (small.train.labels.tolist(), small.val.labels.tolist()) == ([0, 0, 1, 1], [0, 1])
    large = set(_names(open_data(folders, train_per_class=4).train))
    assert set(_names(small.train)) < large
    assert large != set(_names(open_data(folders, train_per_class=4, subset_seed=1).train))
    with pytest.raises(UserError, match="has only 3 classes"):
        open_data(folders, classes=4)


@pytest.mark.parametrize(
    "text",
    [
        None,
        "n15075141\nn01440764\n",
        "\ufeffClasses\r\nN01440764 tench, Tinca tinca\r\n\r\nn15075141 toilet tissue\r\n",
        '["n01440764", "n15075141"]',
        "tench\ntoilet_tissue",
    ],
)
def test_classes_may_be_listed(text, folders, tmp_path, open_data):
    ids = ["n15075141", "n01440764"]
    data = open_data(folders, classes=str(write(tmp_path / "list", text)) if text else ids)
    assert labelled(data, data.val) == truth(p for p in photographs("val") if p.class_id in ids)
    assert (data.classes, len(data.train)) == (sorted(ids), 16)


def test_a_list_of_classes_is_checked(folders, open_data):
    with pytest.raises(UserError, match=r"lacks: goldfish \(n01443537\)"):
        open_data(folders, classes=["n01440764", "n01443537"])
    with pytest.raises(UserError, match=r"data\.classes=gone\.txt is no count"):
        open_data(folders, classes="gone.txt")


def test_validation_is_cut_to_the_training_classes(folders, open_data, log):
    shutil.rmtree(folders / "train/n01751748")
    data = open_data(folders)
    assert (data.classes, len(data.val)) == (["n01440764", "n15075141"], 6)
    assert "cut to the training classes, which leaves out 3 images of 1 other" in log.text
    assert len(open_data(folders, training=False).val) == 9


def test_files_of_one_name_keep_the_order_of_a_walk(root, open_data):
    paths = ["cat/a/b/z.jpg", "cat/b/z.jpg", "cat/z.jpg", "cat/zz/z.jpg", "dog/z.jpg"]
    for path, photo in zip(paths, photographs("train"), strict=False):
        write(root / "train" / path, photo.content)
    write(root / "val/cat/a.jpg", photographs("val")[0].content)
    expected = [zlib.crc32(photo.content) for photo in photographs("train")[:5]]
    assert open_data(root, labels="folders").train.source_crcs.tolist() == expected


def test_a_subset_decodes_only_its_images(folders, open_data, monkeypatch):
    decode, decoded = packing.decode, []

    def counting(content, name, *arguments, **keys):
        decoded.append(name.rpartition("/")[2])
        return decode(content, name, *arguments, **keys)

    monkeypatch.setattr(packing, "decode", counting)
    data = open_data(folders, classes=2, train_per_class=3, val_per_class=1)
    assert sorted(decoded) == sorted(_names(data.train) + _names(data.val))


def test_without_validation_a_share_of_each_class_is_held_out(folders, open_data):
    shutil.rmtree(folders / "val")
    data = open_data(folders, holdout=0.25)
    assert "25% of each class held out" in data.description
    assert data.val.labels.tolist() == [0, 0, 1, 1, 2, 2]
    assert sorted(_names(data.train) + _names(data.val)) == sorted(
        photo.name for photo in photographs("train")
    )
    assert open_data(folders / "train", holdout=0.25).identity == data.identity


def test_identity_follows_images_and_labels(folders, open_data):
    identities = {open_data(folders).identity}
    assert open_data(folders, storage="jpeg", size=8).identity in identities
    image = next((folders / "train/n01440764").iterdir())
    identities.add(open_data(write(image, photographs("val")[0].content).parents[2]).identity)
    image.rename(folders / "train/n01751748/moved.JPEG")
    identities.add(open_data(folders).identity)
    assert len(identities) == 3


def test_file_names_need_not_be_unicode(folders, open_data):
    write(folders / "train/n01440764" / os.fsdecode(b"caf\xe9.jpg"), photographs("val")[0].content)
    assert open_data(folders).train.name(0) == r"caf\xe9.jpg"


def test_imagenet_says_what_is_missing(folders, open_data):
    write(folders / "train/cat/a.jpg", photographs("val")[0].content)
    with pytest.raises(UserError) as error:
        open_data(folders, data="imagenet")
    for words in (
        "25 training images instead of 1,281,167",
        "9 validation images instead of 50,000",
        "no training images of goldfish (n01443537)",
        "not ImageNet's: cat",
        "data=folder",
    ):
        assert words in str(error.value)


def test_a_whole_imagenet_passes_and_is_stored_as_jpeg(folders, open_data, monkeypatch):
    monkeypatch.setattr(imagenet, "IMAGENET_COUNTS", {"train": 24, "val": 9})
    monkeypatch.setattr(imagenet, "imagenet_classes", lambda: LABELS)
    data = open_data(folders, data="imagenet", train_per_class=2)
    assert (len(data.train), data.storage) == (6, "jpeg")


@pytest.mark.parametrize(
    "keys",
    [{"storage": "png"}, {"classes": 1}, {"holdout": 1}, {"workers": -1}, {"max_unreadable": 5}],
)
def test_a_bad_key_is_named(keys, folders, open_data):
    with pytest.raises(UserError, match=f"data.{next(iter(keys))}="):
        open_data(folders, **keys)


def test_a_config_from_before_a_key_was_added_still_serves(configure_data):
    config = configure_data("images")
    earlier = {
        k: v
        for k, v in vars(config).items()
        if k not in ("train", "val", "labels", "blend", "repeats")
    }
    assert cli.structured(DataConfig, OmegaConf.create(earlier)) == config


def test_a_hold_out_beside_a_validation_split_is_refused(folders, open_data):
    with pytest.raises(UserError, match=r"data\.holdout would do nothing"):
        open_data(folders, holdout=0.2)


def test_the_same_images_keep_the_identity_that_the_releases_gave_them(root, open_data):
    for n in range(24):
        write(root / f"{'abc'[n % 3]}/{'day 2/' * (n > 17)}{n % 9}.ppm", b"P6 1 1 255\n%03d" % n)
    assert open_data(root, size=1).identity == "07a02e85266b450b"


def test_max_classes_takes_all_if_there_are_fewer_and_gives_way_to_classes(folders, open_data):
    assert len(open_data(folders, max_classes=10).classes) == 3
    assert open_data(folders, max_classes=2).classes == open_data(folders, classes=2).classes
    assert len(open_data(folders, max_classes=2, classes=3).classes) == 3


def test_a_subset_without_a_validation_split_reads_only_its_images(root, open_data, monkeypatch):
    pictures(root, "{c}/{c}{n}.bmp", numbers=range(30))
    pictures(root, "{c}/{c}{n}.bmp", ["rare"], range(3))
    read, read_bytes = set(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.add(path.name) or read_bytes(path))
    data = open_data(root, holdout=None, train_per_class=6, val_per_class=3)
    assert np.bincount(data.train.labels).tolist() == [6, 6, 6, 2]
    assert np.bincount(data.val.labels).tolist() == [3, 3, 3, 1]
    assert {e for e in read if e.endswith(".bmp")} == {*_names(data.train), *_names(data.val)}
    with pytest.raises(UserError, match="Give both"):
        open_data(root, holdout=None, train_per_class=6)


@pytest.mark.parametrize("data", ["folder", "imagenet"])
def test_imagenet100_takes_its_classes_from_any_copy_into_a_jpeg_pack(data, root, open_data):
    wanted = imagenet.imagenet100_classes()
    assert len(set(wanted) & imagenet.imagenet_classes().keys()) == 100
    for split, numbers in (("train", range(2)), ("val", [2])):
        pictures(root, f"{split}/{{c}}/{{c}}_{{n}}.JPEG", [*wanted, "n01440764"], numbers)
    found = open_data(root, data=data, classes="imagenet100")
    assert (found.classes, len(found.train), len(found.val)) == (wanted, 200, 100)
    assert found.storage == "jpeg"
    shutil.rmtree(root / "train" / wanted[7])
    with pytest.raises(UserError, match=f"lacks: .*{wanted[7]}"):
        open_data(root, data=data, classes="imagenet100")
