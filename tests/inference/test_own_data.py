"""evaluate, visualize and export find the data that a net was trained on."""

import json
import shutil
import sys
import tempfile

import pytest
from PIL import Image

from alexnet import configure
from alexnet.data.classes import imagenet_classes
from alexnet.inference.scorecard import published_errors
from alexnet.inference.sharing import without_paths
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.support import train_small

ITS_CLASSES = "data.classes=[kind-1,kind-5,kind-8,kind-9]"


@pytest.fixture
def home(tmp_path, dataset, monkeypatch):
    """A folder with `photos`, a `cache`, and a `run` that named both by relative paths."""
    home = tmp_path / "home"
    for index in range(0, len(dataset.train), 4):
        path = home / "photos" / f"kind-{dataset.train.labels[index]}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(dataset.train.read(index)).save(path)
    monkeypatch.chdir(home)
    data = ["data=folder", "data.root=photos", "data.cache_dir=cache", "data.holdout=0.3"]
    train_small("run", *data, "data.classes=4", "data.subset_seed=5", "train.epochs=1")
    return home


def read(path):
    return json.loads(path.read_text())


def test_an_export_holds_no_path_and_finds_its_images_again(home, tmp_path):
    pytest.importorskip("onnxruntime"), pytest.importorskip("safetensors")
    run_here(
        tmp_path,
        "export",
        "checkpoint=home/run/last.pt",
        "formats=[safetensors,int8]",
        "output=out",
    )
    expected = read(home / "run/metrics.json")
    measured = read(tmp_path / "out/export.json")["files"]["alexnet.onnx"]
    assert measured["top1_error"] == expected["top1_error"] and not (tmp_path / "cache").exists()
    for path in (tmp_path / "out").iterdir():
        for private in (tmp_path.parent, ROOT, sys.prefix, tempfile.gettempdir(), "photos"):
            assert str(private).encode() not in path.read_bytes(), path

    evaluate = "evaluate", "checkpoint=out/alexnet.safetensors", "run_dir=out"
    assert "data.root=" in run_here(tmp_path, *evaluate, succeeds=False).stderr
    for keys in (["data.cache_dir=home/cache"], ["data.root=home/photos", ITS_CLASSES]):
        run_here(tmp_path, *evaluate, *keys)
        found = read(tmp_path / "out/metrics.json")
        assert found["top1_error"] == expected["top1_error"]
        assert (found["val_images"], len(found["per_class"])) == (expected["val_images"], 4)


@pytest.mark.parametrize("part", ["/home/me/val", "~/val", "../me/val", r"C:\Users\me\val"])
def test_an_export_keeps_only_the_paths_within_the_root(trained, part):
    saved = Checkpoint.load(trained / "last.pt")
    private = {"root": "me", "val": part, "classes": "me.txt", "url": "file:///me.tgz"}
    saved.config["data"] |= private | {"train": "images/train"}
    keys = without_paths(saved).config["data"]
    assert not set(map(str, keys.values())) & set(private.values())
    assert (keys["train"], keys["classes"]) == ("images/train", saved.classes)


def test_the_data_sets_that_were_passed_to_fit_are_found_in_the_cache(dataset, tmp_path):
    def items(images, count):
        return [(Image.fromarray(images.read(n)), int(images.labels[n])) for n in range(count)]

    data = items(dataset.train, 80), items(dataset.val, 7)
    keys = "train.max_steps=2", f"data.cache_dir={tmp_path}/cache"
    expected = train_small(tmp_path / "run", *keys, data=data)
    run_here(tmp_path, "evaluate", "checkpoint=run/last.pt", "run_dir=out")
    found = read(tmp_path / "out/metrics.json")
    assert (found["val_images"], found["top1_error"]) == (7, expected["top1_error"])
    shutil.rmtree(tmp_path / "cache")
    refusal = run_here(tmp_path, "evaluate", "checkpoint=run/last.pt", succeeds=False)
    assert "data.root=" in refusal.stderr


def test_data_that_has_moved_is_named_and_single_keys_find_it(home, tmp_path):
    (home / "photos").rename(tmp_path / "moved")
    shutil.rmtree(home / "cache")
    net = "checkpoint=home/run/last.pt"
    refusal = run_here(tmp_path, "evaluate", net, succeeds=False).stderr
    assert f"no longer at {home / 'photos'}" in refusal and "data.root=" in refusal
    assert "no longer at" in run_here(tmp_path, "visualize", net, "output=out").stderr
    assert [path.name for path in tmp_path.glob("out/**/*.png")] == ["kernels.png"]
    moved = "evaluate", net, "data.root=moved", "data.cache_dir=other", "run_dir=out"
    assert ITS_CLASSES in run_here(tmp_path, *moved, succeeds=False).stderr.replace("'", "")
    run_here(tmp_path, *moved, ITS_CLASSES)
    expected, found = read(home / "run/metrics.json"), read(tmp_path / "out/metrics.json")
    assert [found[key] == expected[key] for key in ("top1_error", "val_images")] == [True, True]
    assert list(tmp_path.glob("other/folder-*"))


def test_a_net_without_data_takes_a_root_or_a_photograph(trained, photos, tmp_path):
    saved = Checkpoint.load(trained / "last.pt")
    saved.config = {"model": saved.config["model"] | {"name": "caffe"}, "converted_from": "a.onnx"}
    saved.data = {"description": "ImageNet"}
    saved.save(tmp_path / "net.pt")
    assert (
        "data.root=" in run_here(tmp_path, "evaluate", "checkpoint=net.pt", succeeds=False).stderr
    )
    report = run_here(tmp_path, "evaluate", "checkpoint=net.pt", f"data.root={photos}").stdout
    assert "Caffe's bvlc_alexnet, converted from a.onnx" in report and "9 validation" in report
    run_here(tmp_path, "visualize", "checkpoint=net.pt", f"image={next(photos.rglob('*.png'))}")
    drawn = {path.stem for path in tmp_path.glob("net-figures/**/*.png")}
    assert drawn == {"kernels", "conv1", "conv2", "conv3", "conv4", "conv5"}


def test_a_checkpoint_starts_no_download_of_its_own_choosing(trained, tmp_path):
    saved = Checkpoint.load(trained / "last.pt")
    saved.config["data"] |= {"name": "folder", "url": (tmp_path / "a.tgz").as_uri(), "md5": "0"}
    saved.data["identity"] = "that of a pack which is not here"
    saved.save(tmp_path / "net.pt")
    refusal = run_here(tmp_path, "evaluate", "checkpoint=net.pt", succeeds=False).stderr
    assert "data.url" in refusal and "Downloading" not in refusal


@pytest.mark.parametrize("model", ["caffe", "caffe model.crop_size=224", "torchvision"])
def test_a_relative_is_never_set_beside_the_2012_errors(model):
    config = configure(*f"model={model}".split()).model
    assert published_errors([config], 1, list(imagenet_classes()), 50_000) is None
