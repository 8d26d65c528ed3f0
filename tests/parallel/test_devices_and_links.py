"""Cores of a rank's own, and links of other rates. No test here judges a speed."""

import json
import os
import subprocess
import sys

import pytest
import torch

from alexnet import configure
from alexnet.errors import UserError
from alexnet.machine import usable_cores
from alexnet.parallel.costs import plan_costs, project_step
from alexnet.parallel.launch import launch
from alexnet.reports import strategies
from alexnet.training.run import plan_run, rank_for
from tests.conftest import ROOT
from tests.support import SMALL, train_small

STEP_MS = {"data": 0, "forward": 100, "backward": 200, "communication": 0, "update": 10}


def everyones_cores(info):
    with rank_for(configure(*SMALL), info) as meet:
        return meet().all_gather_object((os.sched_getaffinity(0), torch.get_num_threads()))


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs 2 cores to pin")
def test_each_rank_gets_a_core_of_its_own():
    (first, threads), (second, _) = launch(everyones_cores, 2, cores_per_rank=1)
    assert (len(first), len(second), len(first | second), threads) == (1, 1, 2, 1)


def test_too_few_cores_are_refused_by_train_and_shared_by_compare(tmp_path, caplog):
    many = f"parallel.cores_per_rank={usable_cores()}"
    with pytest.raises(UserError, match="cores_per_rank=null"):
        train_small(tmp_path / "run", "parallel=data", many)
    assert not (tmp_path / "run").exists()
    assert strategies._cores_for_all(configure(*SMALL, many), most_ranks=1) == usable_cores()
    assert strategies._cores_for_all(configure(*SMALL, many), most_ranks=2) is None
    assert "too few" in caplog.text


def projected(strategy, transfer_ms):
    """The full-size net's step, over a link that needs this long for a step's bytes."""
    config = configure("device=cpu", f"parallel={strategy}")
    step = plan_run(config), 128, torch.float32
    return project_step(*step, STEP_MS, plan_costs(*step).ranks[0].bytes_sent / transfer_ms * 1000)


def test_the_projection_hides_gradients_behind_the_backward_pass_but_no_exchange():
    assert projected("split", 100) == pytest.approx(410)
    assert projected("data", 100) == pytest.approx(310, abs=0.1)
    # fc8's gradient is the first to be ready, and from then on the link is never idle.
    assert projected("data", 10_000) == pytest.approx(10_110, abs=2)
    assert 310 < projected("pipeline", 100) < 410


def test_the_slow_link_is_as_slow_as_asked_or_the_script_says_why_not(tmp_path):
    options = ["--strategies", "data", "--mbits", "4", "--rounds", "1", "--steps", "8"]
    command = [
        sys.executable,
        ROOT / "scripts/slow_link.py",
        *SMALL,
        "parallel.cores_per_rank=null",
    ]
    result = subprocess.run([*command, *options, "--output", tmp_path], capture_output=True)
    if b"cannot be limited" in result.stderr or b"does not let a user" in result.stderr:
        pytest.skip(result.stderr.decode())
    assert result.returncode == 0, result.stderr.decode()
    _, slow = json.loads((tmp_path / "slow-link.json").read_text())["points"]
    # Only a lower bound, which no busy machine can break: fc8's gradient, both ways, at 4 Mbit/s.
    assert slow["measured"][0] > 0.5 * 1000 * (2 * 32 * 1000 * 32) / 4e6
    assert (tmp_path / "slow-link.png").exists()
