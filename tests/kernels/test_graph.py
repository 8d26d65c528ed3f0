"""The graph's branch of the step, held to the eager one through `tests/simulated_graph.py`."""

import time
from functools import partial

import pytest
import torch
import torch.distributed as dist

from alexnet.errors import UserError
from alexnet.parallel.stopwatch import Stopwatch
from alexnet.training.sgd import PaperSGD
from alexnet.training.step import Step
from tests.forks import launch_forks
from tests.simulated_graph import SimulatedGraph, simulated_graphs
from tests.support import assert_same_run, read_checkpoint, read_losses, read_steps, train_small

# Of these 30 steps, the rate drops after 8, 17 and 26, and conv1 is frozen after 24.
SCHEDULE = ["recipe=original", "train.epochs=6"]


def in_simulation(work, *arguments):
    with simulated_graphs():
        return work(*arguments)


def launch_with(wrapper, monkeypatch):
    """Have the ranks of the next runs call `wrapper(work, info)`."""
    monkeypatch.setattr(
        "alexnet.jobs.execute.launch",
        lambda work, size, **_: launch_forks(partial(wrapper, work), size),
    )


@pytest.mark.parametrize(
    ("precision", "strategy"),
    [
        *((each, "single") for each in ("fp32", "bf16", "fp16")),
        ("fp32", "data"),
        pytest.param("bf16", "hybrid", marks=pytest.mark.slow),
        pytest.param("fp16", "split", marks=pytest.mark.slow),
    ],
)
def test_the_graph_equals_the_eager_step_through_the_schedule_and_a_resume(
    tmp_path, forked_ranks, monkeypatch, precision, strategy
):
    run = [*SCHEDULE, f"precision={precision}", f"parallel={strategy}"]
    if strategy == "data":  # fc7's gradient is then large enough to travel in the backward pass
        run += ["model.widths.fc6=512", "model.widths.fc7=512"]
    eager = train_small(tmp_path / "eager", *run)
    launch_with(in_simulation, monkeypatch)
    with simulated_graphs():
        stopped = train_small(tmp_path / "graph", *run, "train.max_steps=12")
        resumed = train_small(tmp_path / "graph", *run)

    assert [each["routes"]["step"] for each in (stopped, resumed)] == ["CUDA graph"] * 2
    assert_same_run(tmp_path / "graph", tmp_path / "eager", tolerance=0)
    assert [each for each in resumed["history"] if each["step"] != 12] == eager["history"]
    ours, theirs = (read_checkpoint(tmp_path / each) for each in ("graph", "eager"))
    assert ours["loss_scaler"] == theirs["loss_scaler"]
    # Replays ran on both sides of a drop and of the freezing.
    assert len({step["lr"] for step in read_steps(tmp_path / "graph")[14:24]}) == 2
    assert 15 < ours["schedule"]["conv1_frozen"] < 27


def test_a_baked_in_learning_rate_is_caught(tmp_path, monkeypatch):
    train_small(tmp_path / "eager", *SCHEDULE)
    monkeypatch.setattr(
        "alexnet.training.runner.PaperSGD", lambda *given: PaperSGD(*given[:3], capturable=False)
    )
    with simulated_graphs():
        train_small(tmp_path / "graph", *SCHEDULE)
    drop = read_checkpoint(tmp_path / "eager")["schedule"]["lr_drops"][0]
    eager, graph = read_losses(tmp_path / "eager"), read_losses(tmp_path / "graph")
    assert graph[: drop + 1] == eager[: drop + 1]
    assert graph[drop + 1] != eager[drop + 1]


def test_a_step_that_reads_from_the_device_runs_eagerly(small_run, tmp_path, monkeypatch, caplog):
    loss = Step.loss
    monkeypatch.setattr(Step, "loss", lambda *given: (found := loss(*given)) + 0 * found.item())
    with simulated_graphs():
        assert train_small(tmp_path)["routes"]["step"] == "eager"
    assert "Going without a CUDA graph" in caplog.text
    assert_same_run(tmp_path, small_run, tolerance=0)


def with_a_frozen_peer(work, info):
    """The second rank freezes at its first replay, so the first rank's replay never ends.

    As on a GPU, the stuck replay holds up nothing until the host waits for the device, and no
    timeout covers that wait. Only a collective that is queued without waiting is timed.
    """

    def wait_for_ever(*_):
        raise AssertionError("The host waits behind the stuck replay, with no timeout.")

    def replay(_):
        if info.rank == 1:
            time.sleep(60)
        dist.all_gather_object = Stopwatch.read = wait_for_ever

    SimulatedGraph.replay = replay
    return in_simulation(work, info)


@pytest.mark.slow
def test_a_frozen_peer_ends_the_run_within_the_timeout(tmp_path, monkeypatch):
    launch_with(with_a_frozen_peer, monkeypatch)
    with pytest.raises(UserError, match=r"parallel\.timeout"):
        train_small(tmp_path, "parallel=split", "parallel.timeout=8")


@pytest.mark.slow
def test_photographs_through_the_kernels_and_the_graph_give_the_plain_losses(shared_data, tmp_path):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off on a machine with a GPU")
    photographs = ["data=imagenette", f"data.root={shared_data / 'imagenette'}"]
    run = [*photographs, "data.val_per_class=1", "train.batch_size=4", "train.max_steps=6"]
    train_small(tmp_path / "plain", *run)
    with simulated_graphs():
        routes = train_small(tmp_path / "fused", *run, "train.kernels=triton")["routes"]
    assert list(routes.values()) == ["triton"] * 6 + ["CUDA graph"]
    assert read_losses(tmp_path / "fused") == pytest.approx(read_losses(tmp_path / "plain"), 1e-5)


def test_no_warm_up_or_capture_is_timed(tmp_path):
    """Three steps are left out at the start, and three more when conv1 is frozen."""
    with simulated_graphs():
        metrics = [
            train_small(tmp_path / str(steps), *SCHEDULE, f"train.max_steps={steps}")
            for steps in (3, 5, 30)
        ]
    assert [each["is_warm_up"] for each in metrics] == [True, False, False]
    # A step that waits for its reading as the freezing comes is left out with that reading.
    frozen = read_checkpoint(tmp_path / "30")["schedule"]["conv1_frozen"]
    assert [each["timed_steps"] for each in metrics[1:]] == [2, 30 - 6 - frozen % 5]


def test_the_graph_shares_the_decoded_images(tmp_path, forked_ranks, monkeypatch):
    run = "parallel=split", "data.storage=jpeg", "train.max_steps=6"
    train_small(tmp_path / "eager", *run)
    launch_with(in_simulation, monkeypatch)
    assert train_small(tmp_path / "graph", *run)["routes"]["step"] == "CUDA graph"
    assert_same_run(tmp_path / "graph", tmp_path / "eager", tolerance=0)
