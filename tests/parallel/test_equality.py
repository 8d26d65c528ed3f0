"""With dropout and all augmentation on, a strategy changes nothing but rounding."""

import os
from functools import cache
from itertools import pairwise
from math import prod

import pytest
import torch

from alexnet import configure
from alexnet.config import cli
from alexnet.jobs.run import train
from alexnet.parallel.costs import step_costs
from alexnet.parallel.strategy import STRATEGIES, Division, Strategy
from tests.support import SMALL, assert_same_run, read_losses, read_steps, train_small

pytestmark = pytest.mark.usefixtures("forked_ranks")

SLOW = pytest.mark.slow
EXACT = ("precision=fp64", "eval.views=10", "train.epochs=2")
THIRDS = ("train.batch_size=18", "model.widths.fc6=36", "model.widths.fc7=24")
FIFTHS_AND_SEVENTHS = ("train.batch_size=35", "model.widths.fc6=70", "model.widths.fc7=70")
# fc7's gradient is large enough to be summed while the backward pass goes on, and so is conv3's.
LARGE = tuple(f"model.widths.{each}" for each in ("conv2=128", "conv3=128", "fc6=512", "fc7=512"))


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    @cache
    def run(*overrides):
        folder = tmp_path_factory.mktemp("single")
        metrics = train_small(folder, *EXACT, *overrides, "parallel=single")
        assert len({step["lr"] for step in read_steps(folder)}) == 2  # the rate drops
        return folder, metrics

    return run


@pytest.fixture
def assert_equals_single(single, tmp_path):
    def check(strategy, ranks, *overrides):
        folder, expected = single(*(each for each in overrides if "parallel." not in each))
        keys = f"parallel.world_size={ranks}", cli.override("run_dir", tmp_path)
        if isinstance(strategy, str):
            config = configure(*SMALL, *EXACT, *overrides, *keys, f"parallel={strategy}")
            metrics, strategy = train(config), STRATEGIES[strategy]
        else:
            config = configure(*SMALL, *EXACT, *overrides, *keys)
            metrics = train(config, strategy=strategy)
        assert (metrics["parallel"], metrics["world_size"]) == (strategy.name, ranks)
        assert_same_run(tmp_path, folder, tolerance=1e-9)
        for key in ("top1_error", "top5_error", "val_images"):
            assert metrics[key] == expected[key]

        parallel = config.parallel
        sizes = config.model, config.train.batch_size, 10, torch.float64
        costs = step_costs(
            strategy, ranks, *sizes, cut=parallel.cut, micro_batches=parallel.micro_batches
        )
        assert metrics["bytes_sent_per_step"] == pytest.approx(costs.ranks[0].bytes_sent, abs=1)
        assert metrics["grid"] == costs.description

    return check


@pytest.mark.parametrize(
    ("strategy", "ranks"),
    [
        pytest.param(name, ranks, marks=[SLOW] * (ranks > 2))
        for name in ("data", "hybrid", "split", "pipeline")
        for ranks in (range(1, 9) if name in ("data", "hybrid") else (2, 4, 6, 8))
    ],
)
def test_strategies_match_single(assert_equals_single, strategy, ranks):
    sizes = {3: THIRDS, 5: FIFTHS_AND_SEVENTHS, 6: THIRDS, 7: FIFTHS_AND_SEVENTHS}
    needs_equal_parts = strategy in ("hybrid", "pipeline")
    assert_equals_single(strategy, ranks, *(sizes.get(ranks, ()) if needs_equal_parts else ()))


@SLOW
@pytest.mark.parametrize("strategy", ["split", "data", "hybrid", "pipeline"])
def test_gradients_that_are_summed_during_the_backward_pass(assert_equals_single, strategy):
    assert_equals_single(strategy, 4, *LARGE)


@SLOW
@pytest.mark.parametrize(
    ("cut", "micro_batches"),
    [("conv1", 1), ("conv3", 16), ("conv5", 2), ("conv6", 4), ("fc6", 8), ("fc7", 4)],
)
def test_a_pipeline_can_be_cut_anywhere(assert_equals_single, cut, micro_batches):
    keys = f"parallel.cut={cut}", f"parallel.micro_batches={micro_batches}"
    assert_equals_single("pipeline", 2, "model.widths.conv6=6", *keys)


def test_a_pipeline_s_stages_leave_out_the_masks_too(assert_equals_single):
    assert_equals_single("pipeline", 2, "ablation=no_masks", "parallel.cut=fc6")


def test_split_crosses_before_conv6(assert_equals_single):
    assert_equals_single("split", 2, "model.widths.conv6=6")


@SLOW
def test_a_strategy_of_one_s_own(assert_equals_single):
    """The paper's columns below, replicated, and the fully connected units over all the ranks."""
    columns_and_units = Strategy(
        "columns_and_units",
        mesh={"replica": "rest", "column": "columns"},
        conv=Division(batch=["replica"], weights=["column"]),
        fc=Division(weights=["replica", "column"]),
    )
    assert_equals_single(columns_and_units, 4)


BOTH = Division(batch=["replica"], weights=["column"])
OTHERS = [
    Strategy("3d", {"replica": 2, "stage": 2, "column": 2}, BOTH, BOTH, depth=["stage"]),
    Strategy("deep", {"stage": 3}, depth=["stage"]),
    Strategy("swapped", {"replica": 2, "column": 2}, BOTH, Division(["column"], ["replica"])),
]


@SLOW
@pytest.mark.parametrize("strategy", OTHERS, ids=lambda each: each.name)
def test_axes_combine_freely(assert_equals_single, strategy):
    assert_equals_single(strategy, prod(strategy.mesh.values()))


@SLOW
def test_a_run_passes_from_each_strategy_to_each_other(single, tmp_path):
    """A step under each, in mid-epoch, at epochs' ends and across the drop of the rate."""
    names = list(STRATEGIES)
    tour = [names[hop * stride % 5] for stride in range(1, 5) for hop in range(5)] + names[:1]
    assert len(set(pairwise(tour))) == 5 * 4
    for step, name in enumerate(tour, start=1):
        ranks = 1 if name == "single" else 4 if step in range(7, 11) else 2
        keys = f"parallel={name}", f"parallel.world_size={ranks}", f"train.max_steps={step}"
        train_small(tmp_path, *EXACT, "train.epochs=5", "eval.views=1", *keys)
    train_small(tmp_path, *EXACT, "train.epochs=5")
    assert_same_run(tmp_path, single("train.epochs=5")[0], tolerance=1e-9)


@SLOW
@pytest.mark.parametrize("strategy", ["split", "data", "hybrid", "pipeline"])
def test_the_triton_kernels_run_under_every_strategy(small_run, tmp_path, strategy):
    pytest.importorskip("triton")
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("needs Triton's interpreter")
    keys = "train.kernels=triton", "train.max_steps=3"
    routes = train_small(tmp_path, f"parallel={strategy}", *keys)["routes"]
    assert [routes[f"after_conv{n}"] for n in range(1, 6)] == ["triton"] * 5
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run)[:3], abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_pipeline_in_mixed_precision_follows_fp32(small_run, tmp_path, precision):
    train_small(tmp_path, f"precision={precision}", "parallel=pipeline", "train.max_steps=5")
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run)[:5], rel=0.03)
    assert read_losses(tmp_path) != read_losses(small_run)[:5]


@pytest.mark.parametrize("workers", [0, 3])
def test_loader_workers_change_nothing(single, tmp_path, workers):
    train_small(tmp_path, *EXACT, f"data.workers={workers}")
    assert_same_run(tmp_path, single()[0], tolerance=0)


@pytest.mark.parametrize(
    "switch",
    [
        "seed=1",
        "model.dropout=0",
        "recipe.colour_noise=0",
        "recipe.crops=false",
        "recipe.mirrors=false",
    ],
)
def test_each_random_draw_reaches_the_loss(single, tmp_path, switch):
    train_small(tmp_path, *EXACT, switch, "train.max_steps=1")
    assert abs(read_losses(tmp_path)[0] - read_losses(single()[0])[0]) > 1e-6
