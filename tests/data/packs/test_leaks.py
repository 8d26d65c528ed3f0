"""No image is both trained on and scored."""

import shutil
import zlib
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from alexnet.data.dataset import reopen_dataset
from alexnet.errors import UserError
from tests.data import forms
from tests.data.forms import SIZE, encode, noise, photographs, scene, write, zipped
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


def test_a_photograph_that_was_saved_again_is_a_copy(root, open_data):
    for n in range(40):
        write(root / f"{'train' if n < 8 else 'val'}/{n % 2}x/{n}.png", encode(scene(n), "PNG"))
    scene(0).resize((48, 48), Image.Resampling.LANCZOS).save(root / "val/0x/smaller.png")
    scene(1).save(root / "val/1x/coarser.jpg", quality=40)
    data = open_data(root, size=32)
    assert (len(data.val), data.copies) == (32, 2)


def test_images_that_only_look_alike_are_no_copies(root, open_data):
    """All are one faint figure, under other noise or with a small spot somewhere else."""
    draws, figure = np.random.default_rng(0), 100 + np.asarray(scene(0)) / 8
    for n in range(24):
        pixels = figure + draws.normal(0, 15, figure.shape) * (n % 2)
        pixels[3 * n : 3 * n + 6, 40:46] = 255
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        write(root / f"{'train' if n < 16 else 'val'}/{n % 2}x/{n}.png", encode(image, "PNG"))
    data = open_data(root, size=64)
    assert (len(data.val), data.copies) == (8, 0)


def test_a_run_resumes_from_its_pack_whatever_the_readers_say(root, configure_data, open_data):
    pictures(root, "{c}/{n}.png")
    data, config = open_data(root), configure_data(root)
    saved = {"config": {"data": asdict(config)}, "data": asdict(data.record)}
    pictures(root, "results/{n}.png")
    assert reopen_dataset(config, SIZE, saved).folder == data.folder
    shutil.rmtree(root / "results")
    assert reopen_dataset(configure_data(root, classes=2), SIZE, saved).identity != data.identity


def test_a_pack_never_changes(root, open_data, log):
    images = pictures(root, "{c}/{n}.png", numbers=range(40))
    first = open_data(root)
    before, lost = forms.files_in(first.folder), root / "maple/17.png"
    content = lost.read_bytes()
    write(lost, encode(noise(10**6, 4, 4), "PNG"))
    assert not has(second := open_data(root), images) and second.folder != first.folder
    assert f"Their earlier pack, {first.folder}, takes" in log.text
    write(lost, content)
    assert open_data(root).folder == first.folder and forms.files_in(first.folder) == before
