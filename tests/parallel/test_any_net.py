"""The plan follows from a net's layers, so nets other than AlexNet train alike everywhere."""

import copy
import random
import re

import pytest
import torch
from torch import nn

from alexnet import Division, Strategy, configure
from alexnet.errors import UserError
from alexnet.jobs.ranks import plan_run
from alexnet.model.layers import Crossing
from alexnet.model.normalisation import LocalResponseNorm
from alexnet.model.tracing import trace_net
from alexnet.parallel.costs import plan_costs
from tests.conftest import ROOT
from tests.support import OWN_NET, SMALL, assert_same_run, train_small

pytestmark = pytest.mark.usefixtures("forked_ranks")

SLOW = pytest.mark.slow
OTHERS = ("split", "data", "hybrid", "pipeline")


def random_net(seed):
    """A `Sequential` of any depth, widths and crossings, with what may follow each layer."""
    draws, layers, channels = random.Random(seed), [], 3
    torch.manual_seed(seed)
    relu = nn.ReLU(inplace=True)  # one module that stands in several places

    def activation():
        return draws.choice([relu, nn.Tanh(), nn.GELU(), nn.PReLU(), nn.PReLU(channels)])

    for _ in range(draws.randint(0, 3)):
        width, size = draws.choice([4, 6, 12]), draws.choice([1, 3, 5])
        groups = draws.choice([g for g in (1, 1, 2, 3, 4) if channels % g == width % g == 0])
        bias = draws.random() < 0.8
        layers.append(nn.Conv2d(channels, width, size, 1, size // 2, groups=groups, bias=bias))
        channels = width
        followers = [nn.MaxPool2d(2), nn.Dropout(0.2), nn.Dropout2d(0.3), nn.GroupNorm(2, width)]
        followers += [LocalResponseNorm(1e-2, columns=2), nn.AvgPool2d(3, 1, 1)]
        layers.append(nn.Sequential(activation(), *draws.sample(followers, draws.randint(0, 2))))
    if layers and draws.random() < 0.3:  # a net without fully connected layers
        layers += [nn.Conv2d(channels, 10, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    else:
        hidden = draws.randint(0 if layers else 1, 2)
        layers += [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(0.1)]
        channels *= 4
        for width in (draws.choice([6, 16, 18]) for _ in range(hidden)):
            layers.append(nn.Linear(channels, width))
            channels = width
            layers += [activation(), *[nn.Dropout(0.4)] * draws.randint(0, 2)]
        layers.append(nn.Linear(channels, 10, bias=draws.random() < 0.8))
    net = nn.Sequential(*layers).double()
    next(net.parameters()).data /= 50  # the images are on the 0–255 scale
    return net


def assert_trains_as_under_single(folder, net, strategies, *keys):
    expected = copy.deepcopy(net)
    train_small(folder / "single", *OWN_NET, model=expected)
    assert not any(map(torch.equal, expected.parameters(), net.parameters()))
    for strategy in strategies:
        name, own = (strategy, None) if isinstance(strategy, str) else ("single", strategy)
        found, run = copy.deepcopy(net), [*OWN_NET, *keys, f"parallel={name}"]
        metrics = train_small(folder / f"as {name}", *run, model=found, strategy=own)
        assert metrics["world_size"] > 1
        assert_same_run(folder / f"as {name}", folder / "single", tolerance=1e-9)
        torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=1e-9)

        config = configure(*SMALL, *run)
        plan = plan_run(config, strategy=own, trace=trace_net(found, config.model))
        sent = plan_costs(plan, 16, torch.float64).ranks[0].bytes_sent
        assert metrics["bytes_sent_per_step"] == pytest.approx(sent, abs=1)


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=SLOW) for n in (0, *range(2, 10)))])
def test_a_random_net_trains_alike_under_all_five_strategies(tmp_path, seed):
    assert_trains_as_under_single(tmp_path, random_net(seed), OTHERS)


@SLOW
@pytest.mark.parametrize("seed", [0, 5])
def test_and_under_a_strategy_of_one_s_own(tmp_path, seed):
    columns = Division(batch=["replica"], weights=["column"])
    swapped = Strategy(
        "mine", {"replica": 2, "column": 2}, columns, Division(["column"], ["replica"])
    )
    assert_trains_as_under_single(tmp_path, random_net(seed), [swapped])


def test_a_crossing_lets_a_norm_span_all_channels(tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(
        *(Crossing(), nn.Conv2d(3, 4, 3, 4), Crossing(), nn.LocalResponseNorm(3, alpha=0.1)),
        *(nn.Conv2d(4, 4, 1, groups=2), nn.Flatten(), nn.Linear(64, 6), Crossing()),
        *(nn.LayerNorm(6), nn.Linear(6, 10)),
    )
    assert_trains_as_under_single(tmp_path, net.double(), ["split", "hybrid"])


def with_batch_norm():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.BatchNorm2d(3), nn.Conv2d(3, 4, 3, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(64, 6), nn.Tanh(), nn.Linear(6, 10), nn.BatchNorm1d(10)),
    ).double()


def test_batch_norm_takes_the_whole_batch_s_statistics(tmp_path):
    assert_trains_as_under_single(tmp_path, with_batch_norm(), ["split", "data", "hybrid"])
    with pytest.raises(UserError, match=r"\(BatchNorm1d\).*parallel\.micro_batches=1"):
        train_small(tmp_path / "pipeline", *OWN_NET, "parallel=pipeline", model=with_batch_norm())


class Residual(nn.Module):
    """It has all that a chain of standard layers lacks."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.block = nn.Conv2d(3, 4, 3, 4), nn.Conv2d(4, 4, 3, padding=1)
        self.gain = nn.Parameter(torch.tensor(0.02))
        self.dropout, self.head = nn.Dropout(0.3), nn.Linear(64, 10)
        self.double()

    def forward(self, x):
        x = self.stem(x * self.gain).tanh()
        for _ in range(2):
            x = x + self.dropout(self.block(x))
        return self.head(x.view(len(x), -1))


def test_any_module_trains_alike_under_single_and_data(tmp_path):
    for name in ("single", "data"):
        net = Residual()
        net.unused = nn.Linear(2, 2).double()
        net.stem.bias.requires_grad_(False)
        before = copy.deepcopy(net.state_dict())
        assert train_small(tmp_path / name, *OWN_NET, f"parallel={name}", model=net)["steps"] == 7
        same = [key for key, each in net.state_dict().items() if each.equal(before[key])]
        assert same == ["stem.bias", "unused.weight", "unused.bias"]
    assert_same_run(tmp_path / "data", tmp_path / "single", tolerance=1e-9)


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x) * self.training


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def around(layer):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3, 4), layer, nn.Tanh(), nn.Flatten(), nn.Linear(64, 10))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Noise(), "draws random numbers"),
        (Centre(), "mixes the images"),
        (nn.BatchNorm2d(4, track_running_stats=False), "mixes the images"),
        (nn.InstanceNorm2d(4, track_running_stats=True), "mixes the images"),
    ],
)
def test_layers_that_need_the_whole_batch_are_refused_under_data(tmp_path, layer, cause):
    with pytest.raises(UserError, match=f"(?s){cause}.*parallel=(single|split)"):
        train_small(tmp_path, *OWN_NET, "parallel=data", model=around(layer))


def test_a_net_s_own_random_draws_repeat_after_a_resume(tmp_path):
    train_small(tmp_path / "unbroken", *OWN_NET, model=around(Noise()))
    for last_step in (3, 7):
        train_small(
            tmp_path / "run", *OWN_NET, f"train.max_steps={last_step}", model=around(Noise())
        )
    assert_same_run(tmp_path / "run", tmp_path / "unbroken", tolerance=0)


@pytest.mark.parametrize(
    ("net", "strategy", "cause"),
    [
        *((around(Noise()), each, r"1 \(Noise\)") for each in ("split", "hybrid", "pipeline")),
        (Residual(), "split", "outside a layer before stem"),
        (around(nn.LocalResponseNorm(3)), "split", r"1 \(LocalResponseNorm\) normalises across"),
        (around(nn.Sequential(*[nn.Conv2d(4, 4, 1)] * 2)), "pipeline", "1.0.bias does not belong"),
        (around(nn.Sequential(nn.Conv2d(4, 5, 1), nn.Conv2d(5, 4, 1))), "split", "the 5 channels"),
    ],
)
def test_what_cannot_be_divided_is_refused_by_name(tmp_path, net, strategy, cause):
    with pytest.raises(UserError, match=f"(?s){cause}.*parallel=(single|.*data)"):
        train_small(tmp_path / "run", *OWN_NET, f"parallel={strategy}", model=net)
    assert not (tmp_path / "run").exists()


def test_no_file_in_parallel_names_a_layer():
    files = list(ROOT.glob("alexnet/parallel/*.py"))
    assert files and not [each for each in files if re.search(rb"(conv|fc)\d", each.read_bytes())]
