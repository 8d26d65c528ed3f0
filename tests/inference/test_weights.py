"""`load` and `save`; exported files open again; and images may be open already."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import alexnet
from alexnet.errors import UserError
from alexnet.inference.exporting import to_safetensors
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.support import OWN_NET, SMALL, read_losses, train_small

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
    for name, source in (("a", exported), ("b", trained)):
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
    with (tmp_path / name).open("rb") as file:
        assert classifier.predict(file) == classifier.predict(tmp_path / name)


def test_the_error_of_an_unreadable_open_file_names_no_path(trained):
    with pytest.raises(UserError, match=r"^The image: the file is empty$"):
        alexnet.Classifier(trained).predict(io.BytesIO())


def test_an_array_gives_its_image_s_result(trained, dataset):
    classifier, array = alexnet.Classifier(trained), np.array(dataset.val.read(0)[:60])
    expected = classifier.predict(Image.fromarray(array))
    assert classifier.predict(array) == expected
    assert classifier.predict(torch.from_numpy(array).permute(2, 0, 1)) == expected
    assert classifier.predict(array[None]) == [expected]
    for other in (array / 255, array.transpose(2, 0, 1), torch.from_numpy(array), None, 3):
        with pytest.raises(UserError, match="An image must be"):
            classifier.predict(other)


def test_a_run_s_folder_stands_for_its_last_checkpoint(trained, tmp_path):
    shutil.copy(trained / "last.pt", tmp_path)
    assert Checkpoint.load(tmp_path).step == Checkpoint.load(trained / "last.pt").step
    with pytest.raises(UserError, match="test split"):
        alexnet.load(tmp_path / "best.pt")
    with pytest.raises(UserError, match=r"without a last\.pt"):
        alexnet.load(tmp_path.parent)


def test_a_loaded_net_is_changed_saved_and_taken_by_the_commands(trained, photos, tmp_path):
    net, image = alexnet.load(trained / "last.pt"), next(photos.rglob("*.png"))
    net.fc8 = nn.Linear(32, 2)
    with pytest.raises(UserError, match=r"net\.classes"):
        alexnet.save(net, tmp_path / "a.pt")
    net.classes = ["heron", "otter"]
    for _ in range(2):  # it may replace its own file
        alexnet.save(net, tmp_path / "a.pt")
    expected = net(alexnet.Classifier(trained / "last.pt").transform(image)[None])[0].softmax(0)
    found = {
        each.id: each.probability for each in alexnet.Classifier(tmp_path / "a.pt").predict(image)
    }
    assert [found["heron"], found["otter"]] == pytest.approx(expected.tolist(), abs=1e-5)
    assert "fc8" in run_here(tmp_path, "summary", "checkpoint=a.pt").stdout
    run_here(tmp_path, "export", "checkpoint=a.pt", "formats=[safetensors]")
    train_small(tmp_path / "run", f"train.init_from={tmp_path}/a.pt", "train.max_steps=0")
    assert alexnet.load(tmp_path / "run/last.pt").conv3.weight.equal(net.conv3.weight)


def test_a_built_net_is_saved_with_a_mean_colour_or_with_its_run_s_mean(photos, tmp_path):
    keys = alexnet.configure(*SMALL).model.to_dict()
    net, path = alexnet.build("tiny", 10, **keys), tmp_path / "a.pt"
    alexnet.save(net, path, mean=[1, 2, 3])
    torch.testing.assert_close(alexnet.load(path).state_dict(), net.state_dict())
    black = alexnet.Classifier(path).transform(Image.new("RGB", (90, 80)))
    assert black[:, 5, 5].tolist() == [-1, -2, -3]
    train_small(tmp_path / "run", "train.max_steps=1", model=net)
    alexnet.save(net, path)
    found, expected = (alexnet.Classifier(each) for each in (path, tmp_path / "run/last.pt"))
    image = next(photos.rglob("*.png"))
    assert found.predict(image) == expected.predict(image)
    with pytest.raises(UserError, match="would be lost"):
        alexnet.save(net, tmp_path / "run/last.pt")


def test_save_keeps_the_image_size_that_the_net_was_trained_at(photos, tmp_path):
    keys = alexnet.configure(*SMALL).model.to_dict() | {"image_size": 100}
    net, image = alexnet.build("tiny", 10, **keys), next(photos.rglob("*.png"))
    train_small(tmp_path / "run", "train.max_steps=1", model=net)
    alexnet.save(net, tmp_path / "a.pt")
    saved, run = (
        alexnet.Classifier(tmp_path / "a.pt"),
        alexnet.Classifier(tmp_path / "run", model=net),
    )
    assert saved.config.image_size == 76 and saved.transform(image).equal(run.transform(image))


def own_net(outputs=10):
    return nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3 * 16 * 16, outputs))


def test_a_net_of_one_s_own_is_loaded_and_classifies(photos, tmp_path):
    trained, path, image = own_net(), tmp_path / "last.pt", next(photos.rglob("*.png"))
    train_small(tmp_path, *OWN_NET, model=trained)
    net = alexnet.load(path, model=own_net())
    torch.testing.assert_close(net.state_dict(), trained.state_dict())
    classifier = alexnet.Classifier(path, model=own_net())
    best, logits = classifier.predict(image)[0], net(classifier.transform(image)[None])
    assert best.id == net.classes[logits.argmax()]
    assert best.probability == pytest.approx(logits.softmax(1).max().item(), abs=1e-5)
    torch.testing.assert_close(classifier.features(image, ["2"])["2"], logits)
    with pytest.raises(
        UserError, match=r"2\.weight is \(10, 768\), where the model has \(3, 768\)"
    ):
        alexnet.load(path, model=own_net(3))
    with pytest.raises(UserError, match=r"torch\.save"):
        alexnet.save(own_net(), tmp_path / "a.pt")
    alexnet.save(net, tmp_path / "a.pt")
    assert alexnet.Classifier(tmp_path / "a.pt", model=own_net()).predict(image)[0] == best


def test_a_plain_state_dict_loads_into_a_model(trained, tmp_path):
    net, path = alexnet.load(trained / "last.pt"), tmp_path / "a.pth"
    for content in (net.state_dict(), {"epoch": 1, "net": nn.DataParallel(net).state_dict()}):
        torch.save(content, path)
        fresh = alexnet.build("tiny", 10, **net.config.to_dict())
        torch.testing.assert_close(alexnet.load(path, fresh).state_dict(), net.state_dict())
    with pytest.raises(UserError, match="model=net"):
        alexnet.load(path)


def negate(images, step):
    return -images


@pytest.fixture(scope="module")
def negated(tmp_path_factory, _environment):
    """A run with a transform. Its net is also in saved.pt, by way of `load` and `save`."""
    folder = tmp_path_factory.mktemp("negated")
    train_small(folder, "train.max_steps=2", transform=negate)
    alexnet.save(alexnet.load(folder), folder / "saved.pt")
    return folder


@pytest.mark.parametrize("name", ["last.pt", "saved.pt"])
def test_a_classifier_applies_the_run_s_transform_and_takes_no_other(negated, dataset, name):
    classifier = alexnet.Classifier(negated / name, transform=lambda images, step: 0 - images)
    image, net = np.array(dataset.val.read(0)), alexnet.load(negated / name)
    crop = torch.from_numpy(image).permute(2, 0, 1) - Checkpoint.load(negated).mean
    logits = net(-crop[None, :, 4:72, 4:72])
    torch.testing.assert_close(classifier.features(image, "fc8")["fc8"], logits)
    torch.testing.assert_close(net(classifier.transform(image)[None]), logits)
    assert classifier.predict(image)[0].probability == pytest.approx(logits.softmax(1).max().item())
    with pytest.raises(UserError, match="trained with a transform"):
        alexnet.Classifier(negated / name)
    with pytest.raises(UserError, match="another transform"):
        alexnet.Classifier(negated / name, transform=lambda images, step: images.flip(3))


def test_a_net_that_had_no_transform_takes_none(trained):
    with pytest.raises(UserError, match="without a transform"):
        alexnet.Classifier(trained, transform=negate)


def test_a_checkpoint_without_a_fingerprint_still_needs_a_transform(negated, tmp_path):
    saved = Checkpoint.load(negated)
    saved.own_parts, saved.fingerprints = {"transform": "your own"}, {}
    saved.save(tmp_path / "last.pt")
    assert alexnet.Classifier(tmp_path, transform=negate).classes == saved.classes
    with pytest.raises(UserError, match="trained with a transform"):
        alexnet.Classifier(tmp_path)


@pytest.mark.parametrize(
    "words",
    ["evaluate", "export", "visualize", "predict images=.", "features images=. output=a.npz"],
)
def test_no_command_uses_a_net_without_its_transform(negated, photos, words):
    refusal = run_here(photos, *words.split(), f"checkpoint={negated}", succeeds=False)
    assert "trained with a transform" in refusal.stderr
