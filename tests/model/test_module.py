"""What `build` and `load` return behaves like any other `nn.Module`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

import alexnet
from alexnet import configure
from alexnet.errors import UserError
from alexnet.model.initialisation import initial_weights
from tests.conftest import ROOT
from tests.model.nets import draw

LAYERS = ("conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7", "fc8")


@pytest.fixture(params=["built, training", "loaded, evaluating"])
def net(request, small_run):
    if request.param == "built, training":
        return alexnet.build("tiny", classes=10, dropout=0)  # so that two calls agree
    return alexnet.load(small_run / "last.pt")


@pytest.fixture
def images(net):
    return draw(net, 3, torch.float32)


def test_each_layer_s_hook_fires_once_with_the_whole_batch(net):
    seen = []
    for name in LAYERS:
        hook = lambda _, inputs, output, name=name: seen.append((name, len(output)))  # noqa: E731
        getattr(net, name).register_forward_hook(hook)
    net(draw(net, 130, torch.float32))
    assert seen == [(name, 130) for name in LAYERS]


def test_torchvision_extracts_features(net, images):
    expected = {}
    hooks = [
        getattr(net, name).register_forward_hook(
            lambda _, inputs, output, name=name: expected.update({name: output})
        )
        for name in ("conv1", "conv3", "fc8")
    ]
    net(images)
    for hook in hooks:
        hook.remove()
    torch.testing.assert_close(create_feature_extractor(net, list(expected))(images), expected)


def test_torch_func_gives_each_image_s_gradient(net, images):
    def loss(weights, image):
        return torch.func.functional_call(net, weights, image[None]).logsumexp(1)[0]

    weights = dict(net.named_parameters())
    found = torch.func.vmap(torch.func.grad(loss), (None, 0), randomness="same")(weights, images)
    (expected,) = torch.autograd.grad(loss(weights, images[1]), net.conv1.weight)
    assert (found["conv1.weight"][1] - expected).norm() < 1e-4 * expected.norm()


def test_second_derivatives_match_finite_differences(net, images):
    net, images = net.double(), images.double()

    def slope(scale):
        scale = torch.tensor(scale, dtype=torch.float64, requires_grad=True)
        loss = net(scale * images).logsumexp(1).sum()
        return scale, torch.autograd.grad(loss, scale, create_graph=True)[0]

    scale, first = slope(1.0)
    expected = (slope(1 + 1e-8)[1] - slope(1 - 1e-8)[1]).item() / 2e-8
    assert torch.autograd.grad(first, scale)[0].item() == pytest.approx(expected, rel=1e-4)


def test_fc8_can_be_replaced(net, images):
    fc8, expected = net.fc8, net(images)
    net.fc8 = nn.Identity()
    torch.testing.assert_close(fc8(net(images)), expected)
    net.fc8 = nn.Linear(fc8.in_features, 2)
    assert net(images).shape == (3, 2)


def test_print_shows_every_layer(net):
    counts = {"Conv2d": 5, "Linear": 3, "ReLU": 7, "MaxPool2d": 3, "Dropout": 2}
    counts |= {"LocalResponseNorm": 2, "SpatialNorm": 1}
    assert {kind: str(net).count(f"{kind}(") for kind in counts} == counts


def test_it_survives_copying_and_pickling_also_when_accelerated(net, images):
    expected, keys = net(images), list(net.state_dict())
    for each in (net, alexnet.accelerate(copy.deepcopy(net))):
        assert list(each.state_dict()) == keys
        torch.testing.assert_close(pickle.loads(pickle.dumps(each))(images), expected)


@pytest.mark.parametrize(
    ("preset", "keys", "scale"),
    [("tiny", {}, 0.5), ("cifar_quick", {"dropout": 0.25}, 0.75), ("cifar_local_lrn", {}, 1)],
)
def test_embed_gives_what_the_last_layer_reads_before_dropout(preset, keys, scale):
    net = alexnet.build(preset, 10, **keys).eval()
    images, (*_, last) = draw(net, 3, torch.float32), net.children()
    units = net.embed(images)
    assert units.shape == (3, last.in_features) and units.any()
    torch.testing.assert_close(last(scale * units), net(images), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "preset", ["original", "paper", "half", "conv6", "tiny", "small", "caffe", "torchvision"]
)
def test_the_hub_builds_each_preset_as_the_commands_do(preset):
    narrow = {"fc6": 4, "fc7": 4}
    net = torch.hub.load(str(ROOT), preset, source="local", classes=3, seed=1, widths=narrow)
    config = configure(f"model={preset}", "model.widths.fc6=4", "model.widths.fc7=4").model
    assert net.config == config
    torch.testing.assert_close(net.state_dict(), initial_weights(config, "012", 1), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"preset": "vgg"}, "original"),
        ({"classes": 0}, "classes=0"),
        ({"depth": 9}, "model.depth"),
        ({"preset": "cifar_quick", "overlapping_pooling": False}, "no effect"),
    ],
)
def test_build_names_a_mistake(arguments, cause):
    with pytest.raises(UserError, match=cause):
        alexnet.build(**arguments)
