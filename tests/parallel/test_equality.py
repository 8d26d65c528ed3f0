"""With dropout and all augmentation on, a strategy changes nothing but rounding."""

import pytest

from alexnet.errors import UserError
from tests.support import assert_same_run, read_losses, train_small

EXACT = ["precision=fp64", "eval.views=10"]


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    return folder, train_small(folder, *EXACT)


@pytest.mark.parametrize(
    ("strategy", "ranks"),
    [("split", 2), ("data", 2), ("data", 3), ("hybrid", 2), ("hybrid", 4), ("hybrid", 8)],
)
def test_strategies_match_single(single, tmp_path, strategy, ranks):
    folder, expected = single
    metrics = train_small(tmp_path, *EXACT, f"parallel={strategy}", f"parallel.world_size={ranks}")
    assert (metrics["steps"], metrics["world_size"], metrics["val_images"]) == (25, ranks, 30)
    assert_same_run(tmp_path, folder, tolerance=1e-9)
    for key in ("top1_error", "top5_error"):
        assert metrics[key] == expected[key]


def test_split_crosses_before_conv6(tmp_path):
    for strategy in ("single", "split"):
        train_small(tmp_path / strategy, *EXACT, "model.widths.conv6=6", f"parallel={strategy}")
    assert_same_run(tmp_path / "split", tmp_path / "single", tolerance=1e-9)


@pytest.mark.parametrize("workers", [0, 3])
def test_loader_workers_change_nothing(single, tmp_path, workers):
    train_small(tmp_path, *EXACT, f"data.workers={workers}")
    assert_same_run(tmp_path, single[0], tolerance=0)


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
    assert abs(read_losses(tmp_path)[0] - read_losses(single[0])[0]) > 1e-6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["parallel=split", "model=half"], "has one column"),
        (["parallel=split", "parallel.world_size=3"], "one rank per column"),
        (["parallel=hybrid", "parallel.world_size=3"], "cannot divide train.batch_size=16"),
        (["parallel=data", "parallel.world_size=17"], "without an image"),
        (["parallel.world_size=2"], "parallel=data"),
    ],
)
def test_impossible_layouts_are_refused_before_any_work(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train_small(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()
