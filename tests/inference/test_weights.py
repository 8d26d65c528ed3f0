"""Exported files open again, and images may be open already."""

import numpy as np
import pytest
import torch
from PIL import Image

import alexnet
from alexnet.errors import UserError
from alexnet.inference.formats import to_safetensors
from alexnet.training.checkpoint import Checkpoint
from tests.support import read_losses, train_small

safetensors = pytest.importorskip("safetensors.torch")


@pytest.fixture
def exported(trained, tmp_path):
    path = tmp_path / "net.safetensors"
    path.write_bytes(to_safetensors(Checkpoint.load(trained / "last.pt")))
    return path


@pytest.mark.parametrize("as_released", [False, True])
def test_safetensors_predict_as_their_checkpoint(trained, exported, photos, as_released):
    if as_released:
        metadata = safetensors.safe_open(exported, "pt").metadata()
        del metadata["origin"], metadata["net"]
        exported.write_bytes(safetensors.save(safetensors.load(exported.read_bytes()), metadata))
    image = next(photos.rglob("*.png"))
    found, expected = (
        alexnet.Classifier(each, views=10) for each in (exported, trained / "last.pt")
    )
    assert found.predict(image) == expected.predict(image)
    assert alexnet.load(exported).classes == expected.classes


def test_safetensors_start_a_run_as_their_checkpoint(trained, exported, tmp_path):
    for name, source in (("a", exported), ("b", trained / "last.pt")):
        train_small(tmp_path / name, f"train.init_from={source}", "train.max_steps=2")
    assert read_losses(tmp_path / "a") == read_losses(tmp_path / "b")


def test_other_safetensors_are_refused(exported):
    exported.write_bytes(exported.read_bytes()[:-1])
    with pytest.raises(UserError, match="damaged"):
        alexnet.load(exported)
    safetensors.save_file({"weight": torch.zeros(2)}, exported)
    with pytest.raises(UserError, match=r"alexnet\.convert"):
        alexnet.load(exported)


@pytest.mark.parametrize(
    ("name", "mode"), [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.tif", "RGB")]
)
def test_an_open_image_gives_its_file_s_result_and_stays_as_it_was(trained, tmp_path, name, mode):
    noise = np.random.default_rng(0).integers(0, 256, (40, 60, 4), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # a phone held upright
    Image.fromarray(noise).resize((900, 600)).convert(mode).save(tmp_path / name, exif=exif)
    classifier = alexnet.Classifier(trained / "last.pt")
    with Image.open(tmp_path / name) as image:
        size = image.size
        for turn in (True, False):
            expected = classifier.predict(tmp_path / name, exif_rotation=turn)
            assert classifier.predict(image, exif_rotation=turn) == expected
        assert (image.size, image.mode) == (size, mode)
