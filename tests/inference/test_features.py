"""`Classifier.transform` and `.features`, `predict` on a list, and the `features` command."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import alexnet
from alexnet.errors import UserError
from alexnet.inference.features import write_npz
from tests.commands.here import run_here
from tests.support import train_small


@pytest.fixture
def classifier(trained):
    return alexnet.Classifier(trained / "last.pt")


@pytest.fixture
def images(photos):
    return sorted(photos.rglob("*.png"))


def test_load_s_net_on_transform_s_images_gives_predict_s_results(trained, classifier, images):
    net, wide = alexnet.load(trained / "last.pt"), Image.open(images[0]).resize((301, 100))
    many = [wide, *images * 4]  # more than a batch
    for image, predictions in zip(many, classifier.predict(many, top=10), strict=True):
        expected = net(classifier.transform(image)[None])[0].softmax(0).tolist()
        found = {each.id: each.probability for each in predictions}
        assert [found[each] for each in net.classes] == pytest.approx(expected, abs=1e-5)


@torch.no_grad()
def test_features_are_the_layers_activations(trained, classifier, images):
    net, inputs = (
        alexnet.load(trained / "last.pt"),
        torch.stack([*map(classifier.transform, images)]),
    )
    found = classifier.features(images, ["after_conv2", "conv3", "fc7", "fc8"])
    conv3 = F.conv2d(found["after_conv2"], net.conv3.weight, net.conv3.bias, padding=1).relu()
    torch.testing.assert_close(found["conv3"], conv3)
    conv1 = F.conv2d(F.pad(inputs, (0, 3, 0, 3)), net.conv1.weight, net.conv1.bias, stride=4)
    torch.testing.assert_close(classifier.features(images, "conv1")["conv1"], conv1.relu())
    torch.testing.assert_close(found["fc8"], net(inputs))
    torch.testing.assert_close(net.fc8(net.dropout7(found["fc7"])), found["fc8"])
    assert found["fc7"].min() == 0
    for pool, expected in (("avg", conv3.mean((2, 3))), ("max", conv3.amax((2, 3)))):
        half = classifier.features(inputs, ["conv3", "fc7"], column=1, pool=pool)
        torch.testing.assert_close(half, {"conv3": expected[:, 4:], "fc7": found["fc7"][:, 16:]})


@pytest.mark.parametrize(
    ("layers", "options", "cause"),
    [
        (["conv9"], {}, "no layer conv9. It has conv1"),
        (["conv1"], {"column": 2}, "column=2 is not one of: 0, 1"),
        (["fc8"], {"column": 0}, "no column"),
        (["conv1"], {"pool": "sum"}, "avg, max"),
    ],
)
def test_a_mistaken_choice_is_named(classifier, images, layers, options, cause):
    with pytest.raises(UserError, match=cause):
        classifier.features(images, layers, **options)


def test_the_command_writes_a_row_for_each_readable_file(trained, classifier, photos, images):
    (photos / "val/a.jpg").write_bytes(b"no picture")
    words = "features", f"checkpoint={trained}/last.pt", f"images={photos}", "output=out/a.npz"
    run_here(photos.parent, *words)  # which the next one replaces
    said = run_here(photos.parent, *words, "layers=[conv3,fc7]", "column=0", "batch_size=4").stderr
    assert "a.jpg" in said and [each.name for each in photos.parent.glob("out/*")] == ["a.npz"]
    with np.load(photos.parent / "out/a.npz") as found:
        assert found["files"].tolist() == list(map(str, images))
        for name, expected in classifier.features(images, ["conv3", "fc7"], column=0).items():
            torch.testing.assert_close(torch.from_numpy(found[name]), expected, rtol=0, atol=1e-3)


def test_the_file_is_written_without_holding_it_in_memory(tmp_path):
    batches = ({"a": np.full((2, 2**16), n, np.float32)} for n in range(64))  # 32 MB in all
    tracemalloc.start()
    write_npz(tmp_path / "a.npz", batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 and np.load(tmp_path / "a.npz")["a"][::2, -1].tolist() == [*range(64)]


def test_a_net_with_batch_norm_gives_features_and_is_saved_and_exported(images, tmp_path):
    pytest.importorskip("safetensors")
    train_small(tmp_path, "model.batch_norm=true", "recipe=modern", "train.max_steps=3")
    alexnet.save(net := alexnet.load(tmp_path / "last.pt"), tmp_path / "a.pt")
    run_here(tmp_path, "export", "checkpoint=a.pt", "formats=[safetensors]")
    classifier = alexnet.Classifier(tmp_path / "a-export/alexnet.safetensors")
    image = classifier.transform(images[0])[None]
    expected = net.after_conv1.batch_norm(net.conv1(image)).relu()
    torch.testing.assert_close(classifier.features(image, ["conv1"])["conv1"], expected)
    best = net(image).softmax(1).max().item()
    assert classifier.predict(images[0])[0].probability == pytest.approx(best, abs=1e-5)


def test_a_layer_has_the_name_that_summary_gives_it(trained, tmp_path):
    printed = run_here(tmp_path, "summary", f"checkpoint={trained}", "format=json").stdout
    shapes = {each["name"]: each["output"] for each in json.loads(printed)["layers"]}
    found = alexnet.Classifier(trained).features(Image.new("RGB", (80, 80)), list(shapes))
    assert "pool1" in shapes and {k: list(each.shape[1:]) for k, each in found.items()} == shapes


def test_a_classifier_convolves_without_tf32_and_puts_the_setting_back(small_run):
    classifier, seen, setting = alexnet.Classifier(small_run), [], torch.backends.cudnn.conv
    before, image = setting.fp32_precision, np.zeros((80, 80, 3), np.uint8)
    for net in (classifier.net, classifier._unfused_net):
        net.register_forward_hook(lambda *_: seen.append(setting.fp32_precision))
    classifier.predict(image), classifier.features(image, ["fc7"])
    assert (seen, setting.fp32_precision) == (["ieee", "ieee"], before)


def test_a_block_that_runs_in_pieces_gives_the_whole_batch_s_features(small_run, monkeypatch):
    monkeypatch.setattr("alexnet.kernels.cpu.CACHE_BYTES_PER_THREAD", 0)
    classifier, net = alexnet.Classifier(small_run), alexnet.load(small_run)
    images = 50 * torch.randn(5, 3, 68, 68)
    found = classifier.features(images, ["pool1"])["pool1"]
    torch.testing.assert_close(found, net.after_conv1[:2](net.conv1(images)).detach())
