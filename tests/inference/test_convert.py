"""Random weights in the real formats, held to torchvision and to ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import alexnet
from alexnet.data.classes import imagenet_classes
from alexnet.errors import UserError
from alexnet.inference.foreign import convert

onnx, runtime = map(pytest.importorskip, ("onnx", "onnxruntime"))

IDS = list(imagenet_classes())
ZOO_GRAPH = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"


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


def test_caffe_s_does_on_imagenet_s_photographs(zoo, folder, shared_data):
    paths = sorted(shared_data.glob("ilsvrc2012/val/*.JPEG"))[6:12]
    assert_as_onnx_runtime(zoo, folder / "zoo.pt", paths)


def test_the_command_reads_a_training_script_s_file_and_loses_nothing(
    tower, folder, tmp_path, run_command
):
    nested = {
        name.replace("features.", "features.module."): each.half()
        for name, each in tower.state_dict().items()
    }
    torch.save(
        {"epoch": 90, "state_dict": nested},
        tmp_path / "mine.pt",
        _use_new_zipfile_serialization=False,
    )
    assert "torchvision's" in run_command("convert", "source=mine.pt", "output=out/a.pt").stdout
    assert alexnet.load(tmp_path / "out/a.pt").fc8.bias.equal(nested["classifier.6.bias"].float())
    refusal = run_command("convert", "source=mine.pt", "output=mine.pt", succeeds=False)
    assert "would be lost" in refusal.stderr


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("features.0.weight", torch.zeros(64, 3, 3, 3), r"conv1 \(features.0\) is \(64, 3, 3, 3\)"),
        ("features.3.bias", None, r"bias of conv2 \(features.3\) is missing"),
        ("features.0.bias", torch.full([64], torch.nan), "finite"),
    ],
)
def test_another_state_dict_is_refused_by_its_layer(tower, tmp_path, name, tensor, cause):
    lower = {key: each for key, each in tower.state_dict().items() if key.startswith("features")}
    torch.save(lower | {name: tensor}, tmp_path / "other.pth")
    with pytest.raises(UserError, match=cause):
        convert(tmp_path / "other.pth")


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

    torch.save({"features.0.weight": MakesAFolder()}, tmp_path / "net.pth")
    with pytest.raises(UserError, match="does not run"):
        convert(tmp_path / "net.pth")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["a.pth", "a.onnx", "a.safetensors"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_failed_download_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        convert(tmp_path / name)


def test_other_commands_point_to_convert(tower, zoo, folder):
    for name in ("tower.pth", "zoo.onnx"):
        with pytest.raises(UserError, match=r"alexnet\.convert"):
            alexnet.load(folder / name)
