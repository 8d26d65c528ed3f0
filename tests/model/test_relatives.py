"""The keys that make Caffe's and torchvision's nets, held to stock layers on every route."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torchvision.models.feature_extraction import create_feature_extractor

from alexnet.errors import UserError
from tests.model.test_network import NARROW, ROUTES, build, draw, gradients
from tests.support import train_small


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


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("preset", "crop"), [("caffe", 99), ("torchvision", 96)])
def test_a_training_step_is_that_of_the_stock_layers(preset, crop, route):
    plain = build(f"model={preset}", *NARROW, f"model.crop_size={crop}")
    net = ROUTES[route](copy.deepcopy(plain))
    images, keep = draw(net, 3)
    found, expected = net(images, keep), in_stock_layers(plain, images, keep)
    torch.testing.assert_close(
        [found, *gradients(net, found)], [expected, *gradients(plain, expected)]
    )


def test_features_can_be_extracted():
    net = build("model=torchvision", *NARROW).eval()
    images = draw(net, 2)[0]
    torch.testing.assert_close(create_feature_extractor(net, ["fc8"])(images)["fc8"], net(images))


def test_an_lrn_across_the_columns_cannot_be_split(tmp_path):
    with pytest.raises(UserError, match="across its columns"):
        train_small(tmp_path, "model.lrn_across_columns=true", "parallel=split")


def test_a_run_is_not_resumed_as_a_relative(tmp_path):
    train_small(tmp_path, "train.max_steps=1")
    with pytest.raises(UserError, match=r"model\.lrn_k: was 2\.0, now 1\.0"):
        train_small(tmp_path, "model.lrn_k=1")
