"""A pack is reused only if all that it was made from is unchanged."""

import json
import os

import pytest

from alexnet.errors import UserError
from tests.data.forms import encode, noise, write
from tests.data.layout import has, lines, pictures


def _same_times(*folders):
    for path in (each for folder in folders for each in (folder, *folder.rglob("*"))):
        os.utime(path, (1, 1))


@pytest.mark.parametrize("ending", ["json", "cls"])
def test_a_label_beside_its_image_is_corrected(ending, root, open_data):
    def note(path, label):
        text = json.dumps({"label": label}) if ending == "json" else label
        return write((root / path).with_suffix(f".{ending}"), text)

    images = pictures(root, "{c}{n}.png")
    for path, (_, label) in images.items():
        os.utime(note(path, label), (1, 1))
    assert has(open_data(root), images)
    note("heron0.png", "maple")
    assert has(open_data(root), images | {"heron0.png": (images["heron0.png"][0], "maple")})


def test_an_empty_list_is_filled(root, open_data):
    train, val = pictures(root, "{c}/{n}.png"), pictures(root, "{c}/v{n}.png")
    write(root / "val.txt", "")
    with pytest.raises(UserError, match="may define the splits"):
        open_data(root)
    lines(root / "val.txt", val)
    assert has(open_data(root), train, val)


@pytest.mark.parametrize("path", ["val", "va*", "./val"])
def test_a_relative_path_means_another_folder_elsewhere(path, root, open_data, monkeypatch, log):
    train = pictures(root, "train/{c}/{n}.png")
    val = {place: pictures(root.parent / place, "val/{c}/{n}.png") for place in "ab"}
    for place in "abab":
        monkeypatch.chdir(root.parent / place)
        assert has(open_data(root, val=path), train, val[place])
    assert log.text.count("Preparing") == 2


@pytest.mark.parametrize("link", ["source/val", "current", "source/val/heron/0.bmp"])
def test_a_link_is_redirected_to_files_of_the_same_sizes_and_times(link, root, open_data):
    pictures(root, "train/{c}/{n}.png")
    versions, link = [root.parent / "v1", root.parent / "v2"], root.parent / link
    for seed, version in enumerate(versions):
        write(version / "heron/0.bmp", encode(noise(seed), "BMP"))
    _same_times(*versions)
    link.parent.mkdir(parents=True, exist_ok=True)
    (between := root.parent / "between").symlink_to("v1")
    link.symlink_to(between / "heron/0.bmp" if link.suffix else between)
    keys = {"val": str(link)} if link.name == "current" else {}
    first = open_data(root, **keys)
    between.unlink()
    between.symlink_to("v2")
    assert open_data(root, **keys).identity != first.identity


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        *(({key: ""}, f"data.{key} is empty") for key in ("val", "labels", "cache_dir")),
        *(({key: 10**30}, f"data.{key}=1.* less than") for key in ("workers", "val_per_class")),
        ({"holdout": float("inf")}, "finite"),
        ({"max_unreadable": float("nan")}, "finite"),
        ({"classes": float("inf")}, "a count"),
        ({"classes": ""}, "a count"),
        ({"data": "synthetic", "exclude": "a"}, "need no files"),
        ({"data": "synthetic", "train_per_class": 10**8}, "draws at most"),
        ({"data": "synthetic", "train_per_class": 1000, "repeats": 10**6}, "draws at most"),
        ({"data": "synthetic", "cache_dir": "~nobody-of-this-name/c"}, "ALEXNET_CACHE"),
    ],
)
def test_an_absurd_value_is_refused(keys, message, open_data):
    with pytest.raises(UserError, match=message):
        open_data(**keys)
