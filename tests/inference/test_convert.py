"""Random weights in the real formats, held to torchvision and to ONNX Runtime."""

import argparse
import collections
import hashlib
import os
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import alexnet
from alexnet.data.classes import imagenet_classes
from alexnet.errors import UserError
from alexnet.foreign import read_foreign
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.data.forms import zipped
from tests.support import read_checkpoint

onnx, runtime = map(pytest.importorskip, ("onnx", "onnxruntime"))

IDS = list(imagenet_classes())
ZOO_GRAPH = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"


def convert(path, **options):
    return Checkpoint.of_weights(**read_foreign(path, **options))


def random_tensor(shape, gain=1.0):
    """Scaled so that activations keep their size from layer to layer."""
    std = 0.1 if len(shape) == 1 else gain * (2 / np.prod(shape[1:])) ** 0.5
    return std * torch.randn(*shape)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("foreign")


@pytest.fixture(scope="module")
def photo(folder):
    """Coloured, with coarse and fine detail, and large enough for a JPEG decoder's short cuts."""
    draws = np.random.default_rng(0)
    coarse = Image.fromarray(draws.integers(0, 256, (9, 12, 3), np.uint8)).resize((1501, 1100))
    fine = Image.fromarray(draws.integers(0, 256, (200, 300, 3), np.uint8)).resize(coarse.size)
    Image.blend(coarse, fine, 0.4).save(folder / "photo.jpg")
    return folder / "photo.jpg"


@pytest.fixture(scope="module")
def tower(folder):
    """torchvision's net, saved as `tower.pth` and converted to `tower.pt`."""
    torch.manual_seed(0)
    with torch.device("meta"):
        net = torchvision.models.alexnet()
    weights = {name: random_tensor(each.shape, 1.15) for name, each in net.state_dict().items()}
    net.load_state_dict(weights, assign=True)
    torch.save(weights, folder / "tower.pth")
    convert(folder / "tower.pth").save(folder / "tower.pt")
    return net.eval()


@pytest.fixture(scope="module")
def zoo(folder):
    """The zoo's own graph with weights, saved as `zoo.onnx` and converted to `zoo.pt`."""
    torch.manual_seed(0)
    model = onnx.load(ZOO_GRAPH)
    graph, shapes = model.graph, {each.name: each for each in model.graph.initializer}
    for node in [each for each in graph.node if each.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(shapes[node.input[0]]).tolist()
        values = random_tensor(shape, 0.05 if node.output[0] == "fc8_w_0" else 1).numpy()
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.input.append(onnx.helper.make_tensor_value_info(node.output[0], 1, shape))
        graph.node.remove(node)
    onnx.save(model, folder / "zoo.onnx")
    convert(folder / "zoo.onnx").save(folder / "zoo.pt")
    return model


def assert_same_classes(predictions, probabilities):
    best = probabilities.topk(5)
    assert 0.05 < best.values[0] < 0.99  # neither uniform nor saturated, which would hide faults
    assert [each.id for each in predictions] == [IDS[label] for label in best.indices]
    found = [each.probability for each in predictions]
    assert found == pytest.approx(best.values.tolist(), rel=1e-3)


@torch.no_grad()
def torchvision_s(net, path):
    transforms = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.transforms()
    return net(transforms(Image.open(path).convert("RGB"))[None])[0].softmax(0)


def test_torchvision_s_net_gives_torchvision_s_probabilities(tower, folder, photo):
    classifier = alexnet.Classifier(folder / "tower.pt")
    assert_same_classes(classifier.predict(photo), torchvision_s(tower, photo))
    assert sum(each.numel() for each in classifier.net.parameters()) == 61_100_840


@pytest.mark.slow
def test_it_does_on_imagenet_s_photographs(tower, folder, shared_data):
    classifier = alexnet.Classifier(folder / "tower.pt")
    for path in sorted(shared_data.glob("ilsvrc2012/val/*.JPEG"))[6:12]:
        assert_same_classes(classifier.predict(path), torchvision_s(tower, path))


def assert_as_onnx_runtime(zoo, checkpoint, paths):
    for side in zoo.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = 227
    session = runtime.InferenceSession(zoo.SerializeToString())
    classifier = alexnet.Classifier(checkpoint)
    for path in paths:
        bgr = classifier.read(path).numpy()[14:241, 14:241, ::-1] - np.float32([104, 117, 123])
        (expected,) = session.run(None, {"data_0": bgr.transpose(2, 0, 1)[None]})
        assert_same_classes(classifier.predict(path), torch.from_numpy(expected[0]))


def test_caffe_s_net_gives_onnx_runtime_s_probabilities(zoo, folder, photo):
    assert_as_onnx_runtime(zoo, folder / "zoo.pt", [photo])


@pytest.mark.slow
def test_caffe_s_does_on_imagenet_s_photographs(zoo, folder, shared_data):
    paths = sorted(shared_data.glob("ilsvrc2012/val/*.JPEG"))[6:12]
    assert_as_onnx_runtime(zoo, folder / "zoo.pt", paths)


@pytest.mark.parametrize("name", ["tower.pt", "zoo.pt"])
def test_load_s_net_on_transform_s_image_gives_predict_s_result(tower, zoo, folder, photo, name):
    classifier = alexnet.Classifier(folder / name)
    logits = alexnet.load(folder / name)(classifier.transform(photo)[None])
    assert_same_classes(classifier.predict(photo), logits[0].softmax(0).detach())


def small_weights(outputs=1000):
    """torchvision's state dict. Each tensor repeats one row, so that its file is small."""
    with torch.device("meta"):
        shapes = torchvision.models.alexnet(num_classes=outputs).state_dict()
    return {
        name: torch.randn(each.shape[1:] or each.shape).half().expand(each.shape)
        for name, each in shapes.items()
    }


def assert_holds(checkpoint, weights):
    found, expected = ([*each.values()] for each in (checkpoint.model, weights))
    assert [each.shape for each in found] == [each.shape for each in expected]
    assert all(a[0].equal(b[0].float()) for a, b in zip(found, expected, strict=True))


def prefixed(prefix, weights):
    return {prefix + name: each for name, each in weights.items()}


class Settings(dict):
    pass


def whole_module(weights):
    with torch.device("meta"):
        net = torchvision.models.alexnet(num_classes=7)
    net.load_state_dict(weights, assign=True)
    return nn.DataParallel(net)


def beside_objects(weights):
    others = {
        "args": argparse.Namespace(lr=0.1, data=Path("a"), device=torch.device("cpu")),
        "best": [np.float64(0.5), torch.zeros(1, dtype=torch.uint16)],
        "history": [np.arange(3), collections.deque([1]), {2}, collections.defaultdict(list, a=[])],
        "hyper_parameters": Settings(a=1),
    }
    others["circle"] = others
    return {**others, "state_dict": prefixed("model._orig_mod.", weights)}


FORMS = {
    "beside objects": beside_objects,
    "in a list": lambda weights: [3, {"net": prefixed("backbone.", weights)}],
    "other names, reversed": lambda weights: {
        f"layer{n // 2}.{name.rpartition('.')[2]}": each
        for n, (name, each) in reversed([*enumerate(weights.items())])
    },
    "with its optimiser and loss": lambda weights: {
        "optimizer": {"state": {0: {"momentum_buffer": torch.zeros(64, 3, 11, 11)}}},
        "model_state_dict": weights | {"criterion.weight": torch.ones(7)},
    },
    "a whole module": whole_module,
}


@pytest.mark.parametrize(
    ("form", "options"),
    [
        *((form, {}) for form in FORMS),
        ("a whole module", {"_use_new_zipfile_serialization": False}),
        ("beside objects", {"pickle_protocol": 5}),
    ],
)
def test_weights_are_found_by_their_shapes(tmp_path, form, options):
    weights = small_weights(7)
    torch.save(FORMS[form](weights), tmp_path / "net.ckpt", **options)
    assert_holds(convert(tmp_path / "net.ckpt"), weights)


def test_of_several_nets_the_choice_is_said_and_can_be_made(tmp_path, caplog):
    caplog.set_level("INFO", "alexnet")
    nets = {"state_dict_ema": small_weights(), "state_dict": small_weights()}
    torch.save(nets, tmp_path / "a.pth")
    assert_holds(convert(tmp_path / "a.pth"), nets["state_dict"])
    assert "several nets: state_dict_ema, state_dict. Taking state_dict;" in caplog.text
    assert_holds(convert(tmp_path / "a.pth", key="state_dict_ema"), nets["state_dict_ema"])


def test_the_command_names_the_classes_and_loses_nothing(tmp_path):
    torch.save(small_weights(3), tmp_path / "mine.pt")
    (tmp_path / "names.txt").write_text("otter\nheron\n")
    words = "convert", "source=mine.pt", "output=out/a.pt", "classes=names.txt"
    assert "has 3 outputs" in run_here(tmp_path, *words, succeeds=False).stderr
    (tmp_path / "names.txt").write_text("otter\nheron\nmaple", "utf-16")
    assert "not UTF-8" in run_here(tmp_path, *words, succeeds=False).stderr
    (tmp_path / "names.txt").write_text("otter\r\nheron\r\nmaple\r\n\r\n")
    assert "torchvision's" in run_here(tmp_path, *words).stdout
    assert alexnet.load(tmp_path / "out/a.pt").classes == ["otter", "heron", "maple"]
    refusal = run_here(tmp_path, "convert", "source=mine.pt", "output=mine.pt", succeeds=False)
    assert "would be lost" in refusal.stderr
    refusal = run_here(tmp_path, "convert", "source=out/a.pt", "output=b.pt", succeeds=False)
    assert "take it as it is" in refusal.stderr


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("features.0.weight", torch.zeros(64, 3, 3, 3), r"lacks conv1.*0.weight \(64, 3, 3, 3\)"),
        ("features.3.bias", None, r"bias of conv2 \(features.3.weight\) is missing"),
        ("features.0.bias", torch.full([64], torch.nan), "finite"),
        ("features.1.running_mean", torch.zeros(64), "also has features.1.running_mean"),
        ("classifier.8.weight", torch.zeros(2, 1000), "also has classifier.8.weight"),
    ],
)
def test_another_state_dict_is_refused_by_its_layer(tmp_path, name, tensor, cause):
    torch.save(small_weights() | {name: tensor}, tmp_path / "other.pth")
    with pytest.raises(UserError, match=cause):
        convert(tmp_path / "other.pth")


@pytest.fixture
def published(tmp_path, monkeypatch):
    """An empty cache of torchvision's, and a local file in place of its address."""
    weights = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.value
    source = tmp_path / Path(weights.url).name
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(weights, "url", source.as_uri())
    return source


@pytest.mark.slow  # it starts a run of the full-size net
def test_the_word_torchvision_takes_the_weights_from_its_cache(published, photo, tmp_path):
    weights, cache = small_weights(), tmp_path / "torch/hub/checkpoints"
    cache.mkdir(parents=True)
    torch.save(
        {name: each[:1].div(50).expand(each.shape) for name, each in weights.items()},
        cache / published.name,
    )
    theirs = torchvision.models.AlexNet_Weights.IMAGENET1K_V1.get_state_dict()
    net = torch.hub.load(str(ROOT), "torchvision", source="local", pretrained=True)
    assert net.classes == IDS and net.fc6.weight.equal(theirs["classifier.1.weight"].float())
    assert (
        "(n0" in run_here(tmp_path, "predict", "checkpoint=torchvision", f"images={photo}").stdout
    )
    data = "data.classes=2", "data.train_per_class=1", "data.val_per_class=1", "train.batch_size=2"
    words = "train.init_from=torchvision", "train.max_steps=0", "run_dir=run", "device=cpu"
    run_here(tmp_path, "train", *words, *data)
    assert read_checkpoint(tmp_path / "run")["model"]["conv2.weight"].equal(net.conv2.weight)


def test_a_download_is_held_to_the_checksum_in_its_name(published):
    with pytest.raises(UserError, match=r"Cannot download(.|\n)*save it as .*checkpoints"):
        alexnet.load("torchvision")
    torch.save(weights := small_weights(), published)
    with pytest.raises(UserError, match="invalid hash"):
        alexnet.load("torchvision")
    digest = hashlib.sha256(published.read_bytes()).hexdigest()
    source = published.rename(published.with_name(f"alexnet-owt-{digest[:8]}.pth"))
    torchvision.models.AlexNet_Weights.IMAGENET1K_V1.value.url = source.as_uri()
    assert_holds(Checkpoint.load("torchvision"), weights)


def pool_first(graph):
    graph.node[2].op_type, graph.node[3].op_type = "MaxPool", "LRN"


def another_alpha(graph):
    next(each for each in graph.node[6].attribute if each.name == "alpha").f = 5e-4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pool_first, "MaxPool in place of norm1"),
        (another_alpha, "norm2 has alpha=0.0005"),
        (lambda graph: None, r"weight of fc6 \(fc6_w_0\) is missing"),
    ],
)
def test_another_graph_is_refused_by_its_layer(zoo, tmp_path, change, cause):
    lower = [each for each in zoo.graph.initializer if not each.name.startswith("fc")]
    graph = onnx.helper.make_graph(zoo.graph.node, "", zoo.graph.input[:1], [], lower)
    change(graph)
    onnx.save(onnx.helper.make_model(graph), tmp_path / "other.onnx")
    with pytest.raises(UserError, match=cause):
        convert(tmp_path / "other.onnx")


def test_a_file_s_code_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    weights = small_weights()
    for options in ({}, {"_use_new_zipfile_serialization": False}):
        torch.save({"model": weights, "args": MakesAFolder()}, tmp_path / "net.pth", **options)
        assert_holds(convert(tmp_path / "net.pth"), weights)
    assert not (tmp_path / "made").exists()


def tar(path, member="net.pth"):
    with tarfile.open(path, "w") as archive:
        archive.add(__file__, member)


@pytest.mark.parametrize("read", [convert, alexnet.load])
@pytest.mark.parametrize(
    ("name", "write", "told"),
    [
        ("a.npy", lambda path: np.save(path, {"conv1": []}), "(?s)not known.*zoo"),
        ("a.npz", lambda path: np.savez(path, a=[1]), "not known"),
        ("a.caffemodel", b"\n\x07AlexNet", "(?s)not known.*zoo"),
        ("a.pkl", pickle.dumps({"a": 1}), "not known"),
        ("a.pth", lambda path: tar(path, "sys_info"), "(?s)legacy.*word torchvision"),
        ("a.pt", zipped({"a/data.pkl": b"", "a/constants.pkl": b""}), "TorchScript"),
        ("a.pth.tar", tar, "Unpack"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.pth", b"\n<!DOCTYPE html>", "a web page"),
        ("a.txt", b"weights", "format that is not known"),
    ],
)
def test_a_whole_file_of_another_format_is_named(tmp_path, read, name, write, told):
    write(tmp_path / name) if callable(write) else (tmp_path / name).write_bytes(write)
    with pytest.raises(UserError, match=told) as refusal:
        read(tmp_path / name)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("length", [0, 100_000])
@pytest.mark.parametrize("name", ["tower.pth", "zoo.onnx"])
def test_a_download_that_was_cut_short_is_damaged(tower, zoo, folder, tmp_path, name, length):
    with (folder / name).open("rb") as whole:
        (tmp_path / name).write_bytes(whole.read(length))
    with pytest.raises(UserError, match="is damaged"):
        convert(tmp_path / name)


def test_other_commands_point_to_convert(tower, zoo, folder):
    for name in ("tower.pth", "zoo.onnx"):
        with pytest.raises(UserError, match=r"alexnet.convert"):
            alexnet.load(folder / name)
