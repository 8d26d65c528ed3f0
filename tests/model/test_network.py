from functools import partial

import pytest
import torch
import torch.nn.functional as F

from alexnet import configure
from alexnet.errors import UserError
from alexnet.kernels import cpu
from alexnet.kernels.acceleration import accelerate
from alexnet.model.initialisation import initial_weights
from alexnet.model.network import AlexNet
from alexnet.model.normalisation import local_response_norm, spatial_norm
from tests.model import reference

CLASSES = list("abcdefg")
NARROW = [
    "model.widths={conv1:12,conv2:14,conv3:6,conv4:4,conv5:6,fc6:16,fc7:32}",
    "model.init.scale_by_fan_in=true",
    "model.crop_size=100",  # like 224, it leaves conv1's last windows 3 pixels over the edge
]
ROUTES = {
    "plain": lambda net: net,
    "cpu": accelerate,
    "gpu": partial(accelerate, unshuffle_conv1=True, dense_columns=True),
}


def build(*overrides, dtype=torch.float64):
    config = configure(*overrides).model
    weights = {name: each.to(dtype) for name, each in initial_weights(config, CLASSES, 0).items()}
    for name in ("conv1.bias", "conv3.bias", "fc8.bias"):  # zeros would hide a forgotten bias
        weights[name] += torch.linspace(-1, 1, len(weights[name]))
    return AlexNet.from_weights(config, CLASSES, weights)


def draw(net, rows, dtype=torch.float64):
    torch.manual_seed(0)
    side, widths = net.config.crop_size, net.config.widths
    images = 70 * torch.randn(rows, 3, side, side, dtype=dtype)
    return images, [torch.rand(rows, width) < 0.5 for width in (widths.fc6, widths.fc7)]


def gradients(net, logits):
    loss = F.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % len(CLASSES))
    return torch.autograd.grad(loss, list(net.parameters()))


@pytest.mark.parametrize(
    ("preset", "overrides", "variant"),
    [
        ("original", [], {}),
        ("paper", [], {}),
        ("original", ["model.columns=1"], {"columns": 1}),
        ("original", ["model.activation=tanh"], {"f": torch.tanh}),
        ("original", ["model.normalisation=false"], {"norm": False}),
        ("original", ["model.overlapping_pooling=false"], {"window": 2}),
        ("conv6", ["model.widths.conv6=8"], {}),
    ],
)
@pytest.mark.parametrize("routes", ROUTES.values(), ids=ROUTES)
def test_forward_and_gradients_match_the_formulas(preset, overrides, variant, routes, monkeypatch):
    monkeypatch.setattr(cpu, "CACHE_BYTES_PER_THREAD", 130_000)  # pieces of 2 images and 1
    net = routes(build(f"model={preset}", *NARROW, *overrides))
    images, keep = draw(net, 3)
    expected = reference.logits(dict(net.named_parameters()), images, preset, keep, **variant)
    found = net(images, keep)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)
    for ours, theirs in zip(gradients(net, found), gradients(net, expected), strict=True):
        assert theirs.any()
        torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("preset", ["original", "paper"])
def test_full_size_evaluation_matches_the_formulas(preset):
    net = build(f"model={preset}").eval()
    images, _ = draw(net, 1)
    with torch.no_grad():
        expected = reference.logits(net.state_dict(), images, preset)
        torch.testing.assert_close(net(images), expected, rtol=1e-10, atol=1e-11)


def test_the_fp32_shortcuts_match_fp64():
    exact, quick = build(*NARROW), accelerate(build(*NARROW, dtype=torch.float32))
    images, keep = draw(exact, 5)
    expected, found = exact(images, keep), quick(images.float(), keep)
    torch.testing.assert_close(found, expected.float(), rtol=1e-4, atol=1e-4)
    for ours, theirs in zip(gradients(quick, found), gradients(exact, expected), strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_parameter_count_and_shapes():
    with torch.device("meta"):
        net = AlexNet(configure().model, [str(label) for label in range(1000)])
        half = AlexNet(configure("model=half").model, CLASSES)
    assert sum(each.numel() for each in net.parameters()) == 60_965_224
    assert [tuple(each.shape) for each in net.parameters()][::2] == [
        (96, 3, 11, 11),
        (256, 48, 5, 5),
        (384, 256, 3, 3),
        (384, 192, 3, 3),
        (256, 192, 3, 3),
        (4096, 9216),
        (4096, 4096),
        (1000, 4096),
    ]
    widths = [len(each) for each in half.parameters()][::2]
    assert widths == [48, 128, 192, 192, 256, 4096, 4096, 7]
    assert half.conv2.groups == 1


def test_lrn_stays_inside_its_column():
    x = torch.full((1, 96, 1, 1), 100.0)
    loud = x.clone()
    loud[0, 48] = 1000
    changed = local_response_norm(x, 1e-4, 2) != local_response_norm(loud, 1e-4, 2)
    assert changed.flatten().nonzero().flatten().tolist() == [48, 49, 50]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_normalisations_survive_half_precision(dtype):
    x = torch.full((1, 8, 6, 6), 512.0)
    for norm in (lambda x: local_response_norm(x, 1e-4, 2), lambda x: spatial_norm(x, 4e-5)):
        torch.testing.assert_close(norm(x.to(dtype)), norm(x).to(dtype))


def test_dropout_scales_in_evaluation_only():
    net, ones = build(*NARROW), torch.ones(100, 100)
    torch.manual_seed(0)
    dropped = net.train().dropout6(ones)
    assert dropped.unique().tolist() == [0, 1]
    assert dropped.mean() == pytest.approx(0.5, abs=0.02)
    assert net.eval().dropout6(ones).unique().tolist() == [0.5]


@pytest.mark.parametrize(
    ("preset", "stds"),
    [
        ("paper", [0.01] * 8),
        ("original", [0.01, 0.01, 0.03, 0.03, 0.03, 0.01, 0.01, 0.01]),
        ("tiny", [0.01, 0.02, 0.06, 0.06, 0.06, 0.06, 0.02, 0.02]),
    ],
)
def test_initialisation(preset, stds):
    tensors = list(initial_weights(configure(f"model={preset}").model, CLASSES, 0).values())
    assert [each.std().item() for each in tensors[::2]] == pytest.approx(stds, rel=0.03)
    assert [each.unique().item() for each in tensors[1::2]] == [0, 1, 0, 1, 1, 1, 1, 0]


def test_a_wrong_input_size_is_refused():
    with pytest.raises(ValueError, match="100×100"):
        build(*NARROW)(torch.zeros(1, 3, 103, 103))


@pytest.mark.parametrize(
    "override",
    ["model.widths.conv2=255", "model.crop_size=40", "model.crop_size=300", "model.dropout=1"],
)
def test_impossible_nets_are_refused_by_key(override):
    with pytest.raises(UserError, match=override.partition("=")[0]):
        build(override)
