"""What only a GPU can show. `scripts/gpu.sh` runs these."""

import os
import time
from functools import partial

import pytest
import torch

from alexnet.errors import UserError
from alexnet.launch.processes import launch
from alexnet.system.devices import to_device
from alexnet.training.trainer import Trainer
from tests.support import SMALL, assert_same_run, read_losses, train_small
from tests.training.test_step import first_step

pytestmark = pytest.mark.gpu

EAGER = ["device=cuda", "train.cuda_graph=false"]
REPEATABLE = ["device=cuda", "deterministic=true"]
EXACT = [*REPEATABLE, "precision=fp64"]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    train_small(folder, "precision=fp64")
    return folder


def on_a_host_of_its_own(work, info):
    """NCCL refuses two ranks on one card, unless it takes them for two machines."""
    os.environ.update(NCCL_HOSTID=f"rank-{info.rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    return work(info)


@pytest.fixture
def two_gpus(monkeypatch):
    """With a single card, NCCL's two ranks share it and talk over the loopback interface."""
    if torch.cuda.device_count() == 1:
        torch.cuda.init()  # before it could go looking for a second card
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr("alexnet.jobs.start.describe_machine", dict)
        monkeypatch.setattr(
            "alexnet.jobs.execute.launch",
            lambda work, size, **_: launch(partial(on_a_host_of_its_own, work), size),
        )


@pytest.mark.parametrize("strategy", ["single", "split", "data", "hybrid", "pipeline"])
def test_strategies_match_the_cpu_over_gloo(on_cpu, tmp_path, strategy):
    """The ranks may share a card, so one GPU is enough."""
    size = f"parallel.world_size={1 if strategy == 'single' else 2}"
    train_small(tmp_path, *EXACT, f"parallel={strategy}", size, "parallel.backend=gloo")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-9)


@pytest.mark.parametrize("strategy", ["split", "data", "hybrid", "pipeline"])
def test_strategies_match_the_cpu_over_nccl(on_cpu, tmp_path, two_gpus, strategy):
    train_small(tmp_path, *EXACT, f"parallel={strategy}", "parallel.world_size=2")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-9)


@pytest.mark.gpu(4)
@pytest.mark.parametrize("strategy", ["split", "pipeline"])
def test_replicas_match_the_cpu_over_nccl(on_cpu, tmp_path, strategy):
    train_small(tmp_path, *EXACT, f"parallel={strategy}", "parallel.world_size=4")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-9)


def test_a_gpu_s_checkpoint_resumes_on_the_cpu(on_cpu, tmp_path):
    train_small(tmp_path, *EXACT, "train.max_steps=12")
    train_small(tmp_path, "precision=fp64")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-8)


def test_the_deterministic_mode_repeats_bit_for_bit_across_a_resume(tmp_path):
    train_small(tmp_path / "a", *REPEATABLE)
    train_small(tmp_path / "b", *REPEATABLE, "train.max_steps=12")
    train_small(tmp_path / "b", *REPEATABLE)
    assert_same_run(tmp_path / "a", tmp_path / "b", tolerance=0)


@pytest.mark.parametrize(
    ("precision", "strategy"),
    [
        ("fp32", "single"),
        *(("fp16", each) for each in ("single", "split", "data")),
        *(pytest.param("bf16", each, marks=pytest.mark.bf16) for each in ("single", "hybrid")),
    ],
)
def test_the_graph_follows_the_whole_schedule(tmp_path, two_gpus, precision, strategy):
    """Through the drops of the rate, the end of the colour noise and the freezing of conv1."""
    run = [*REPEATABLE, "recipe=original", f"precision={precision}", f"parallel={strategy}"]
    ranks = 1 if strategy == "single" else 4 if torch.cuda.device_count() >= 4 else 2
    run.append(f"parallel.world_size={ranks}")
    graph = train_small(tmp_path / "graph", *run, "train.epochs=12")
    eager = train_small(tmp_path / "eager", *run, "train.epochs=12", *EAGER)
    assert (graph["routes"]["step"], eager["routes"]["step"]) == ("CUDA graph", "eager")
    assert_same_run(tmp_path / "graph", tmp_path / "eager", tolerance=1e-6)
    assert graph["history"] == [pytest.approx(each, rel=1e-5) for each in eager["history"]]


def with_a_frozen_peer(work, info):
    if info.rank == 1:
        torch.cuda.CUDAGraph.replay = lambda _: time.sleep(600)
    return on_a_host_of_its_own(work, info)


def test_a_frozen_peer_ends_a_run_that_replays_a_graph(tmp_path, two_gpus, monkeypatch):
    # NCCL's watchdog would otherwise spend a minute waiting for the other rank's report.
    monkeypatch.setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "500")
    monkeypatch.setattr(
        "alexnet.jobs.execute.launch",
        lambda work, size, **_: launch(partial(with_a_frozen_peer, work), size, time_limit=100),
    )
    with pytest.raises(UserError, match=r"parallel\.timeout") as failure:
        train_small(tmp_path, "device=cuda", "parallel=split", "parallel.timeout=20")
    assert "Rank 0 was killed by SIGABRT" in str(failure.value)


def test_a_step_that_cannot_be_captured_runs_eagerly(tmp_path, monkeypatch, caplog):
    train_small(tmp_path / "eager", *REPEATABLE, *EAGER)
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: step(*given).cpu().cuda())
    assert train_small(tmp_path / "fallen", *REPEATABLE)["routes"]["step"] == "eager"
    assert "Going without a CUDA graph" in caplog.text
    assert_same_run(tmp_path / "fallen", tmp_path / "eager", tolerance=1e-6)


def train_with_a_broken_capture(folder, _):
    step = Trainer.step
    Trainer.step = lambda *given: (step(*given), torch.cuda.synchronize())[0]
    metrics = train_small(folder, "device=cuda")
    before = torch.cuda.memory_reserved()
    for _ in range(20):
        to_device(torch.device("cuda", 0), torch.zeros(2**24))
        torch.cuda.synchronize()
    return metrics["routes"]["step"], torch.cuda.memory_reserved() - before


def test_after_a_broken_capture_buffers_are_still_freed(tmp_path):
    """In a process of its own, whose CUDA state may stay damaged."""
    route, growth = launch(partial(train_with_a_broken_capture, tmp_path), 1)
    assert route == "eager" and growth < 5 * 4 * 2**24


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        ([], 0.03),
        (["precision=fp16"], 0.01),
        (["precision=fp32"], 1e-4),
        (["precision=fp32", "train.unshuffle_conv1=true", "train.dense_columns=true"], 1e-4),
        (["precision=fp32", "train.kernels=plain"], 1e-4),
        (["train.kernels=plain", "train.compile=true"], 0.03),
    ],
)
def test_each_route_follows_fp64_on_the_cpu(on_cpu, tmp_path, caplog, overrides, tolerance):
    train_small(tmp_path, "device=cuda", *overrides, "train.max_steps=7")
    assert "Going without" not in caplog.text
    assert read_losses(tmp_path) == pytest.approx(read_losses(on_cpu)[:7], rel=tolerance)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_step_never_waits_for_the_gpu(precision):
    trainer, buffer, rates = first_step("cuda:0", *SMALL, *EAGER, f"precision={precision}")
    trainer.runner.train_on(buffer, rates)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.runner.train_on(buffer, rates)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_too_few_gpus_are_refused(run_command):
    ranks = f"parallel.world_size={torch.cuda.device_count() + 1}"
    result = run_command("train", "device=cuda", "parallel=data", ranks, succeeds=False)
    assert "parallel.backend=gloo" in result.stderr
