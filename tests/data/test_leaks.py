"""No image is both trained on and scored."""

import shutil
import zlib
from dataclasses import asdict

import pytest
from PIL import Image

from alexnet.data.dataset import pack_datasets, reopen_dataset
from alexnet.data.scoring import open_scored
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import SIZE, encode, labelled, noise, photographs, write, zipped
from tests.data.layout import has, lines, pictures

TRAIN, VAL = "train/{c}/{n}.png", "val/{c}/{n}.png"


@pytest.mark.parametrize("copy", ["{c}/{n} (1).png", "{c}/z{n}7.png", "heron/{c}-{n}.png"])
@pytest.mark.parametrize("is_packed", [False, True], ids=["folders", "zip"])
def test_copies_stay_on_one_side_of_a_hold_out(copy, is_packed, root, open_data):
    for path, (_, c) in pictures(root, "{c}/{n}.png", numbers=range(20)).items():
        shutil.copy(root / path, root / copy.format(c=c, n=path[6:-4]))
    if is_packed:
        root = write(root.parent / "set.zip", zipped(forms.files_in(root)))
    data = open_data(root)
    assert set(data.train.source_crcs).isdisjoint(data.val.source_crcs)
    assert (len(data.train), len(data.val)) == (108, 12)


@pytest.mark.parametrize("name", ["again.png", "again.bmp"])
@pytest.mark.parametrize("storage", ["raw", "jpeg"])
def test_a_copy_is_left_out_of_validation_and_counted(name, storage, root, open_data, log):
    images = pictures(root, TRAIN), pictures(root, VAL)
    Image.open(root / "train/heron/0.png").save(root / "val/maple" / name)
    assert has(open_data(root, storage=storage), *images)
    assert "Left out of validation: 1 copies" in log.text


def test_past_a_tenth_of_copies_the_run_stops(root, open_data):
    images = pictures(root, TRAIN), pictures(root, VAL)
    for n in range(2):
        shutil.copy(root / f"train/heron/{n}.png", root / f"val/heron/again{n}.png")
    with pytest.raises(UserError, match=r"2 of the 14 .*again0.png is the same as train/heron/0"):
        open_data(root)
    assert has(open_data(root, exclude="again*"), *images)


def test_lists_that_overlap_stop_the_run(root, open_data):
    images = list(pictures(root, "images/{c}/{n}.png"))
    lines(root / "train.txt", images), lines(root / "val.txt", images[::3])
    with pytest.raises(UserError, match="4 of the 4 validation images are copies"):
        open_data(root)


def test_files_with_one_checksum_are_no_copies(root, open_data):
    """Any bytes that are followed by their own CRC-32 have the same CRC-32."""
    for n, path in enumerate(["train/a/1", "train/b/2", "val/a/3", "val/b/4"]):
        content = encode(noise(n), "BMP")
        write(root / f"{path}.bmp", content + zlib.crc32(content).to_bytes(4, "little"))
    data = open_data(root)
    assert len(data.val) == 2 and len({*data.train.source_crcs, *data.val.source_crcs}) == 1


def test_imagenet_s_own_splits_are_scored_as_published(folders, open_data):
    for photo, path in zip(photographs("train"), folders.glob("val/*/*"), strict=False):
        write(path, photo.content)
    assert len(open_data(folders).val) == 9


@pytest.mark.parametrize(
    ("val", "keys", "is_test_split"),
    [
        (VAL, {}, False),
        ("test/{c}/{n}.png", {}, False),
        ("test/{c}/{n}.png", {"val": "test"}, True),
        ("test/images/{c}/{n}.png", {"val": "test/images"}, True),
        ("Testing Set/{c}/{n}.png", {"val": "Test*"}, True),
        ("test/{c}/{n}.png", {"training": False}, True),
    ],
)
def test_a_test_split_is_known_as_one(val, keys, is_test_split, root, open_data):
    pictures(root, TRAIN), pictures(root, val)
    data = open_data(root, **keys)
    assert (
        data.is_test_split == open_data(data.folder, training=False).is_test_split == is_test_split
    )


@pytest.fixture
def run(root, configure_data, open_data):
    """A run that held images out of train/, as its checkpoint has it, and a way to score it."""
    pictures(root, TRAIN, numbers=range(8))
    keys = {"holdout": 0.25, "subset_seed": 1}
    data, config = open_data(root, **keys), {"data": asdict(configure_data(root, **keys))}

    def scored(root, **keys):
        stored = config, asdict(data.record), data.classes
        found = open_scored(configure_data(root, **keys), SIZE, *stored)
        return labelled(found, found.val)

    return labelled(data, data.val), scored


def test_a_net_is_scored_on_what_its_run_held_out(run, root, cache, tmp_path):
    held_out, scored = run
    test = pictures(root, "test/{c}/{n}.png")
    moved = write(tmp_path / "moved.zip", zipped(forms.files_in(root)))
    for place in (root, root / "train", moved):
        assert scored(place) == held_out
        shutil.rmtree(cache)
        assert scored(place) == held_out
    assert len(fewer := scored(root, val_per_class=1, classes=2)) == 2 and {*fewer} < {*held_out}
    assert scored(root, val="test") == sorted(test.values())
    assert len(scored(root, val="train")) == 24
    scored(root), shutil.rmtree(root)
    assert scored(root) == held_out


def test_other_data_is_scored_without_the_training_images(run, root, cache, tmp_path):
    held_out, scored = run
    changed = shutil.copytree(root / "train", tmp_path / "changed")
    more = pictures(changed, "{c}/new{n}.png")
    assert scored(changed) == sorted([*held_out, *more.values()])
    for path in changed.glob("*/*"):
        if zlib.crc32(path.read_bytes()) in dict([*held_out, *more.values()]):
            path.unlink()
    with pytest.raises(UserError, match="trained on all the images"):
        scored(changed, cache_dir=tmp_path / "another")
    shutil.rmtree(cache)
    with pytest.raises(UserError, match=r"(?s)may have trained on.*data\.val="):
        scored(changed)
    assert len(scored(changed, val=str(changed))) == 18


def test_the_files_behind_given_data_sets_are_not_scored_whole(root, configure_data):
    paths = pictures(root, "{c}/{n}.png")
    items = [(Image.open(root / path).copy(), n // 4) for n, path in enumerate(paths)]
    data = pack_datasets(items[::2], items[1::2], config := configure_data(), SIZE)
    stored = {"data": asdict(config) | {"name": "given"}}, asdict(data.record), data.classes
    with pytest.raises(UserError, match="may have trained on"):
        open_scored(configure_data(root), SIZE, *stored)


def test_a_run_resumes_from_its_pack_whatever_the_readers_say(root, configure_data, open_data):
    pictures(root, "{c}/{n}.png")
    data, config = open_data(root), configure_data(root)
    saved = {"config": {"data": asdict(config)}, "data": asdict(data.record)}
    pictures(root, "results/{n}.png")
    assert reopen_dataset(config, SIZE, saved).folder == data.folder
    shutil.rmtree(root / "results")
    assert reopen_dataset(configure_data(root, classes=2), SIZE, saved).identity != data.identity
    pictures(root, "owl/{n}.png")  # other images, which the caller refuses
    assert reopen_dataset(config, SIZE, saved).identity != data.identity
