import json
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import alexnet
from tests.commands.here import run_here


@pytest.fixture
def layers_of(tmp_path):
    def summarise(*keys):
        layers = json.loads(run_here(tmp_path, "summary", *keys, "format=json").stdout)["layers"]
        return {each["name"]: SimpleNamespace(**each) for each in layers}

    return summarise


def test_the_command_prints_the_paper_s_net(tmp_path):
    shown = run_here(tmp_path, "summary", "model=original", "parallel=data", "device=cuda").stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["conv3", "384×13×13", "131", "yes", "885,120", "149,520,384", "16.61", "3.54"] in rows
    assert ["Total", "60,965,224", "724,406,816"] in [row[:3] for row in rows]
    assert ["MB", "sent", "in", "all", f"{4 * 60.965224:.2f}"] in rows


def test_ranks_that_differ_get_a_column_each(tmp_path):
    shown = run_here(tmp_path, "summary", "parallel=pipeline", "parallel.cut=conv2").stdout
    rows = [line.split()[-2:] for line in shown.splitlines()]
    assert ["342,400", "60,622,824"] in rows  # conv1 and conv2, and the rest
    assert [f"{128 * 256 * 13 * 13 * 4 / 1e6:.2f}"] * 2 in rows


def test_a_column_holds_half_of_each_output_and_sends_its_half_of_a_crossing_s_input(layers_of):
    whole, half = layers_of(), layers_of("parallel=split")
    assert whole["conv1"].activation_bytes == 128 * 96 * 55 * 55 * 4
    assert not any(each.bytes_sent for each in whole.values())
    for name in list(whole)[:-1]:
        assert 2 * half[name].activation_bytes == whole[name].activation_bytes
    assert {name: each.bytes_sent for name, each in half.items() if each.bytes_sent} == {
        "conv3": 2 * half["pool2"].activation_bytes,  # the maps, and then their gradient
        "fc6": 2 * half["pool5"].activation_bytes,
        "fc7": 2 * half["fc6"].activation_bytes,
        "fc8": 128 * 1000 * 4,
    }


def test_an_lrn_across_the_columns_sends_too(layers_of):
    layers = layers_of("model=cifar_local_lrn", "parallel=split")
    assert layers["lrn1"].bytes_sent == 2 * layers["pool1"].activation_bytes > 0


@pytest.mark.parametrize(
    ("preset", "crossing"),
    [
        ("original", "conv3 fc6 fc7 fc8"),
        ("conv6", "conv3 conv6 fc6 fc7 fc8"),
        ("caffe", "lrn1 lrn2 conv3 fc6 fc7 fc8"),
        ("torchvision", ""),
    ],
)
def test_which_layers_cross(layers_of, preset, crossing):
    layers = layers_of(f"model={preset}").values()
    assert [each.name for each in layers if each.crosses_columns] == crossing.split()


@pytest.mark.parametrize("preset", ["original", "paper"])
def test_fields_and_operations_are_those_that_the_net_shows(layers_of, preset):
    """A central output's gradient reaches exactly the pixels of its receptive field."""
    widths = dict.fromkeys(("conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7"), 4)
    net = alexnet.build(preset, 3, widths=widths, activation="tanh").double().eval()
    keys = (f"model.widths.{name}=4" for name in widths)
    layers = layers_of(f"model={preset}", *keys, "classes=3")
    torch.manual_seed(0)
    x = image = torch.randn(1, 3, 224, 224, dtype=torch.float64, requires_grad=True)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        net(image)
    assert counter.get_total_flops() == 2 * sum(each.multiply_adds for each in layers.values())
    for path, layer in net.named_modules():
        if any(layer.children()):
            continue
        stage, _, kind = path.partition(".")
        name = kind + stage[-1] if kind else path
        if name == "pool5":
            break
        x = nn.AvgPool2d(3, 2)(x) if isinstance(layer, nn.MaxPool2d) else layer(x)
        if name in layers:
            middle = x.shape[-1] // 2
            (slopes,) = torch.autograd.grad(x[0, 0, middle, middle], image, retain_graph=True)
            assert slopes.any(dim=(0, 1, 2)).sum() == layers[name].receptive_field, name


@pytest.mark.parametrize(
    "keys", ["checkpoint=best.pt model.columns=4", "model=cifar_quick model.init.std=1"]
)
def test_a_key_that_would_change_nothing_is_refused(tmp_path, keys):
    assert "no effect" in run_here(tmp_path, "summary", *keys.split(), succeeds=False).stderr
