import copy

import pytest
import torch
import torch.nn.functional as F
from torchvision.models.feature_extraction import create_feature_extractor

import alexnet
from alexnet.errors import UserError
from alexnet.kernels import cpu
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import empty_net
from alexnet.model.normalisation import local_response_norm, spatial_norm
from alexnet.model.presets import configure_model
from tests.model import reference
from tests.model.nets import CLASSES, KERNELS, build, draw, gradients, narrow, next_masks
from tests.support import train_small


@pytest.mark.parametrize(
    ("preset", "keys", "variant"),
    [
        ("original", {}, {}),
        ("paper", {}, {}),
        ("original", {"columns": 1}, {"columns": 1}),
        ("original", {"activation": "tanh"}, {"f": torch.tanh}),
        ("original", {"normalisation": False}, {"norm": False}),
        ("original", {"overlapping_pooling": False}, {"window": 2}),
        ("conv6", {"widths": {"conv6": 8}}, {}),
    ],
)
def test_forward_and_gradients_match_the_formulas(preset, keys, variant, monkeypatch):
    monkeypatch.setattr(cpu, "CACHE_BYTES_PER_THREAD", 130_000)  # pieces of 2 images and 1
    plain = narrow(preset, **keys)
    images, keep = draw(plain, 3), next_masks(plain, 3)
    expected = reference.logits(dict(plain.named_parameters()), images, preset, keep, **variant)
    slopes = gradients(plain, expected)
    assert all(each.any() for each in slopes)
    for swap_kernels in KERNELS.values():
        net = swap_kernels(copy.deepcopy(plain))
        found = net(draw(net, 3))
        torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)
        torch.testing.assert_close(gradients(net, found), slopes, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("preset", ["original", pytest.param("paper", marks=pytest.mark.slow)])
def test_full_size_evaluation_matches_the_formulas(preset):
    net = build(preset).eval()
    images = draw(net, 1)
    with torch.no_grad():
        expected = reference.logits(net.state_dict(), images, preset)
        torch.testing.assert_close(net(images), expected, rtol=1e-10, atol=1e-11)


def test_the_fp32_shortcuts_match_fp64():
    exact, quick = narrow(dropout=0), alexnet.accelerate(narrow(dropout=0, dtype=torch.float32))
    images = draw(exact, 5)
    expected, found = exact(images), quick(images.float())
    torch.testing.assert_close(found, expected.float(), rtol=1e-4, atol=1e-4)
    for ours, theirs in zip(gradients(quick, found), gradients(exact, expected), strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_parameter_count_and_shapes():
    net = empty_net(configure_model("original"), [""] * 1000)
    half = empty_net(configure_model("half"), CLASSES)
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
    net, ones = narrow(), torch.ones(100, 100)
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
    config = configure_model(preset, **{} if preset == "tiny" else {"widths": {"fc6": 512}})
    tensors = list(initial_weights(config, CLASSES, 0).values())
    assert [each.std().item() for each in tensors[::2]] == pytest.approx(stds, rel=0.03)
    assert [each.unique().item() for each in tensors[1::2]] == [0, 1, 0, 1, 1, 1, 1, 0]


def test_a_wrong_input_size_is_refused():
    with pytest.raises(ValueError, match="100×100"):
        narrow()(torch.zeros(1, 3, 103, 103))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"widths": {"conv2": 255}}, "model.widths.conv2"),
        ({"crop_size": 40}, "model.crop_size"),
        ({"crop_size": 300}, "model.crop_size"),
        ({"dropout": 1}, "model.dropout"),
        ({"lrn_size": 4}, "model.lrn_size"),
    ],
)
def test_impossible_nets_are_refused_by_key(keys, cause):
    with pytest.raises(UserError, match=cause):
        build(**keys)


def test_tanh_units_do_not_start_saturated():
    net = alexnet.build("tiny", 10, activation="tanh").eval()
    slopes = 1 - net.embed(draw(net, 8, torch.float32)) ** 2
    assert slopes.mean() > 0.9  # with biases of 1, it would be about 0.4


# The keys that make Caffe's and torchvision's nets


def in_stock_layers(net, x, keep):
    def conv(layer, x, **options):
        return F.conv2d(x, layer.weight, layer.bias, **options).relu()

    def norm(x):
        return x if is_tower else F.local_response_norm(x, 5, alpha=1e-4, k=1)

    is_tower = net.config.name == "torchvision"
    groups = 1 if is_tower else 2
    if is_tower:
        x = x / 255 / x.new_tensor([0.229, 0.224, 0.225])[:, None, None]
    x = F.max_pool2d(norm(conv(net.conv1, x, stride=4, padding=2 * is_tower)), 3, 2)
    x = F.max_pool2d(norm(conv(net.conv2, x, padding=2, groups=groups)), 3, 2)
    x = conv(net.conv4, conv(net.conv3, x, padding=1), padding=1, groups=groups)
    x = F.max_pool2d(conv(net.conv5, x, padding=1, groups=groups), 3, 2).flatten(1)
    return net.fc8(2 * keep[1] * net.fc7(2 * keep[0] * net.fc6(x).relu()).relu())


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize(("preset", "crop"), [("caffe", 99), ("torchvision", 96)])
def test_a_relative_s_training_step_is_that_of_the_stock_layers(preset, crop, kernels):
    plain = narrow(preset, crop_size=crop)
    net = KERNELS[kernels](copy.deepcopy(plain))
    images, keep = draw(net, 3), next_masks(net, 3)
    found, expected = net(images), in_stock_layers(plain, images, keep)
    torch.testing.assert_close(
        [found, *gradients(net, found)], [expected, *gradients(plain, expected)]
    )


def test_a_relative_s_features_can_be_extracted():
    net = narrow("torchvision").eval()
    images = draw(net, 2)
    torch.testing.assert_close(create_feature_extractor(net, ["fc8"])(images)["fc8"], net(images))


def test_an_lrn_across_the_columns_cannot_be_split(tmp_path):
    with pytest.raises(UserError, match="across its columns"):
        train_small(tmp_path, "model.lrn_across_columns=true", "parallel=split")


def test_a_run_is_not_resumed_as_a_relative(tmp_path):
    train_small(tmp_path, "train.max_steps=1")
    with pytest.raises(UserError, match=r"model\.lrn_k: was 2\.0, now 1\.0"):
        train_small(tmp_path, "model.lrn_k=1")
