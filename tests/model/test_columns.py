"""Section 3.2: any number of columns, which cross at any of the convolutions."""

import json
import os
import socket
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import combinations
from pathlib import Path

import pytest
import torch

import alexnet
from alexnet.errors import UserError
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.costs import step_costs
from alexnet.parallel.strategy import STRATEGIES
from alexnet.reports.summary import summarise_layers
from tests.support import SMALL, assert_same_run, read_checkpoint, train_small

CONVOLUTIONS = ("conv2", "conv3", "conv4", "conv5")
EVERY_SET = [each for size in range(5) for each in combinations(CONVOLUTIONS, size)]
KEYS = (
    "model.widths={conv1:16,conv2:16,conv3:8,conv4:8,conv5:8}",
    *("precision=fp64", "train.batch_size=8", "train.max_steps=2", "data.val_per_class=1"),
)


def keys_of(columns, crossings):
    return *KEYS, f"model.columns={columns}", f"model.crossings=[{','.join(crossings)}]"


def train_in_turn(jobs, info):
    """One rank's part of several runs, as under torchrun."""
    os.environ.update(RANK=str(info.rank), WORLD_SIZE=str(info.size), MASTER_ADDR="127.0.0.1")
    results = []
    for config, port in jobs:
        os.environ["MASTER_PORT"] = str(port)
        results.append(alexnet.fit(config))
    return results


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in servers]


@pytest.mark.parametrize(
    ("strategy", "ranks", "columns", "sets"),
    [
        ("split", 2, 2, EVERY_SET),
        pytest.param("split", 4, 4, [(), ("conv2", "conv5"), CONVOLUTIONS], marks=pytest.mark.slow),
        pytest.param("split", 8, 8, [("conv3", "conv4")], marks=pytest.mark.slow),
        pytest.param("split", 4, 2, [("conv4",)], marks=pytest.mark.slow),
        *((name, 2, 4, [("conv2", "conv5")]) for name in ("data", "hybrid", "pipeline")),
    ],
)
def test_the_run_equals_single_and_sends_what_summary_predicts(
    tmp_path, forked_ranks, strategy, ranks, columns, sets
):
    base = alexnet.configure(*SMALL, *KEYS, f"model.columns={columns}")

    def configure(crossings, name, size):
        config = deepcopy(base)
        config.model.crossings = list(crossings)
        config.parallel.name, config.parallel.world_size = name, size
        config.run_dir = tmp_path / "-".join([name, *crossings])
        return config

    configs = [configure(each, strategy, ranks) for each in sets]
    jobs = list(zip(configs, free_ports(len(sets)), strict=True))
    results = forked_ranks(partial(train_in_turn, jobs), ranks)

    for crossings, config, metrics in zip(sets, configs, results, strict=True):
        alexnet.fit(single := configure(crossings, "single", 1))
        assert (metrics["parallel"], metrics["world_size"]) == (strategy, ranks)
        assert_same_run(Path(config.run_dir), Path(single.run_dir), tolerance=1e-9)

        costs = step_costs(STRATEGIES[strategy], ranks, config.model, 8, 10, torch.float64)
        layers = summarise_layers(config.model, trace_alexnet(config.model, 10), costs.ranks[0])
        assert sum(each.bytes_sent for each in layers) == metrics["bytes_sent_per_step"]
        crossing = [each.name for each in layers if each.crosses_columns]
        assert crossing == [*crossings, "fc6", "fc7", "fc8"]


def test_the_predicted_bytes_include_batch_norm_s_statistics(tmp_path, forked_ranks):
    config = alexnet.configure(*SMALL, *KEYS, "model.batch_norm=true", "parallel=data")
    config.run_dir = tmp_path
    (rank, _) = step_costs(STRATEGIES["data"], 2, config.model, 8, 10, torch.float64).ranks
    assert rank.activation_bytes_sent > 0
    assert rank.bytes_sent == alexnet.fit(config)["bytes_sent_per_step"]


@pytest.mark.parametrize("crossings", EVERY_SET, ids="+".join)
def test_a_column_reaches_the_others_only_at_a_crossing(crossings):
    net = alexnet.build("tiny", 2, columns=4, crossings=list(crossings))
    for name in CONVOLUTIONS:
        layer = net.get_submodule(name)
        maps = torch.zeros(2, layer.in_channels, 5, 5)
        maps[1, 0] = 1  # a channel of column 0
        quiet, excited = layer(maps)
        reached = (quiet != excited).view(4, -1).any(1)
        assert reached.tolist() == [True] + 3 * [name in crossings]


def test_a_checkpoint_keeps_its_crossings_and_means_conv3_without_any(tmp_path, small_run):
    train_small(tmp_path, *keys_of(4, ["conv5", "conv2"]))
    net = alexnet.load(tmp_path / "last.pt")
    assert [net.get_submodule(name).groups for name in CONVOLUTIONS] == [1, 4, 4, 1]
    train_small(tmp_path, *keys_of(4, ["conv2", "conv5"]))  # the same run, in any order
    with pytest.raises(UserError, match=r"model\.crossings"):
        train_small(tmp_path, *keys_of(4, ["conv2"]))

    stored = read_checkpoint(small_run)
    del stored["config"]["model"]["crossings"]
    torch.save(stored, tmp_path / "older.pt")
    assert alexnet.load(tmp_path / "older.pt").config.crossings == ["conv3"]


def test_a_crossing_starts_with_weights_that_suit_its_inputs():
    within, across = (alexnet.build("tiny", 2, crossings=each).conv4 for each in ([], ["conv4"]))
    assert (within.weight.var() / across.weight.var()).item() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"crossings": ["conv1"]}, "'conv2', 'conv3', 'conv4' or 'conv5'"),
        ({"crossings": "conv3"}, "model.crossings"),
        ({"columns": 0}, "model.columns"),
        ({"columns": 3}, "multiple of model.columns=3"),
    ],
)
def test_impossible_columns_are_refused(keys, cause):
    with pytest.raises(UserError, match=cause):
        alexnet.build("tiny", **keys)


@pytest.mark.slow
def test_every_command_takes_them(tmp_path, run_command):
    keys = *SMALL, "model.widths={conv1:16,conv2:16}", "model.columns=8", "model.crossings=[conv4]"
    run_command("train", *keys, "train.epochs=1", "run_dir=run")
    run_command("visualize", "checkpoint=run", "count=2", "output=figures")
    run_command("predict", "checkpoint=run", "images=figures/kernels.png")
    run_command(
        "features", "checkpoint=run", "images=figures/kernels.png", "column=7", "output=f.npz"
    )
    run_command("evaluate", "checkpoint=run", "column=7", "run_dir=silenced")
    run_command("export", "checkpoint=run", "output=shared")
    (exported,) = tmp_path.glob("shared/*.safetensors")
    run_command("evaluate", f"checkpoint={exported}", "run_dir=scored")
    scored, run = (
        json.loads((tmp_path / n / "metrics.json").read_text()) for n in ("scored", "run")
    )
    assert scored["top1_error"] == run["top1_error"]
