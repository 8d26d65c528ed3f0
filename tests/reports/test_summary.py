import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import alexnet
from alexnet import configure
from alexnet.parallel.costs import step_costs
from alexnet.parallel.strategy import PIPELINE
from alexnet.reports.layers import summarise_layers
from alexnet.reports.ranks import describe_ranks
from tests.commands.here import run_here


def test_the_command_prints_the_paper_s_net(tmp_path):
    shown = run_here(tmp_path, "summary", "model=original", "parallel=data", "device=cuda").stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["conv3", "384×13×13", "885,120", "149,520,384", "131", "yes"] in rows
    assert ["Total", "60,965,224", "724,406,816"] in rows
    assert ["MB", "sent", "in", "all", f"{4 * 60.965224:.2f}"] in rows


def test_ranks_that_differ_get_a_column_each():
    costs = step_costs(PIPELINE, 2, configure().model, cut="conv2")
    rows = [line.split()[-2:] for line in describe_ranks(costs, 128, "fp32").splitlines()]
    assert ["342,400", "60,622,824"] in rows  # conv1 and conv2, and the rest
    assert [f"{128 * 256 * 13 * 13 * 4 / 1e6:.2f}"] * 2 in rows


@pytest.mark.parametrize(
    ("preset", "crossing"),
    [
        ("original", "conv3 fc6 fc7 fc8"),
        ("conv6", "conv3 conv6 fc6 fc7 fc8"),
        ("caffe", "lrn1 lrn2 conv3 fc6 fc7 fc8"),
        ("torchvision", ""),
    ],
)
def test_which_layers_cross(preset, crossing):
    layers = summarise_layers(configure(f"model={preset}").model, 1000)
    assert [each.name for each in layers if each.crosses_columns] == crossing.split()


@pytest.mark.parametrize("preset", ["original", "paper"])
def test_fields_and_operations_are_those_that_the_net_shows(preset):
    """A central output's gradient reaches exactly the pixels of its receptive field."""
    widths = dict.fromkeys(("conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7"), 4)
    net = alexnet.build(preset, 3, widths=widths, activation="tanh").double().eval()
    layers = {each.name: each for each in summarise_layers(net.config, 3)}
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
