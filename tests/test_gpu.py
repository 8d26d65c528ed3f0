"""What only a GPU can show. `scripts/gpu.sh` runs these."""

import pytest
import torch

from tests.support import SMALL, assert_same_run, read_losses, train_small
from tests.training.test_step import first_step

pytestmark = pytest.mark.gpu

EAGER = ["device=cuda", "train.compile=false"]
EXACT = [*EAGER, "precision=fp64", "deterministic=true"]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    train_small(folder, "precision=fp64")
    return folder


@pytest.mark.parametrize("strategy", ["single", "split", "data", "hybrid"])
def test_strategies_match_the_cpu_over_gloo(on_cpu, tmp_path, strategy):
    """The ranks may share a card, so one GPU is enough."""
    size = f"parallel.world_size={1 if strategy == 'single' else 2}"
    train_small(tmp_path, *EXACT, f"parallel={strategy}", size, "parallel.backend=gloo")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-9)


@pytest.mark.gpu(2)
@pytest.mark.parametrize("strategy", ["split", "data", "hybrid"])
def test_strategies_match_the_cpu_over_nccl(on_cpu, tmp_path, strategy):
    train_small(tmp_path, *EXACT, f"parallel={strategy}", "parallel.world_size=2")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-9)


def test_a_gpu_s_checkpoint_resumes_on_the_cpu(on_cpu, tmp_path):
    train_small(tmp_path, *EXACT, "train.max_steps=12")
    train_small(tmp_path, "precision=fp64")
    assert_same_run(tmp_path, on_cpu, tolerance=1e-8)


def test_the_deterministic_mode_repeats_bit_for_bit(tmp_path):
    for name in "ab":
        train_small(tmp_path / name, *EAGER, "deterministic=true")
    assert_same_run(tmp_path / "a", tmp_path / "b", tolerance=0)


@pytest.mark.parametrize("overrides", [[*EAGER, "precision=fp16"], ["device=cuda"]])
def test_fp16_and_the_compiled_default_follow_fp64(on_cpu, tmp_path, overrides):
    train_small(tmp_path, *overrides, "train.max_steps=7")
    assert "without torch.compile" not in (tmp_path / "train.log").read_text()
    assert read_losses(tmp_path) == pytest.approx(read_losses(on_cpu)[:7], rel=0.03)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_step_never_waits_for_the_gpu(precision):
    learner, batch, rates = first_step("cuda:0", *SMALL, *EAGER, f"precision={precision}")
    learner.step(batch, rates)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = learner.step(batch, rates)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_too_few_gpus_are_refused(run_command):
    ranks = f"parallel.world_size={torch.cuda.device_count() + 1}"
    result = run_command("train", "device=cuda", "parallel=data", ranks, succeeds=False)
    assert "parallel.backend=gloo" in result.stderr
