"""The same entry point under torchrun and srun, and what becomes of a rank's error."""

import os
import socket
from contextlib import ExitStack

import psutil
import pytest
import torch

from alexnet.errors import UserError
from alexnet.parallel.group import Rendezvous
from alexnet.parallel.launch import launch
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.seat import first_host
from tests.support import (
    SMALL,
    assert_same_run,
    count_steps,
    descendants,
    running,
    train_small,
    wait_until,
)

RUN = [*SMALL, "precision=fp64", "train.epochs=12"]
TORCHRUN = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
TRAIN = ["-m", "alexnet.train", *RUN]


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    train_small(folder, *RUN)
    return folder


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # loopback
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def assert_all_succeed(processes):
    outputs = [each.communicate(timeout=240)[0] for each in processes]
    assert [each.returncode for each in processes] == [0] * len(processes), outputs
    assert "".join(outputs).count("Top-1 error") == 1


def test_two_torchrun_nodes_share_one_folder_and_match_single(single, tmp_path, port):
    nodes = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with ExitStack() as stack:
        commands = [
            [*TORCHRUN, *nodes, f"--node-rank={n}", *TRAIN, "parallel=split"] for n in (0, 1)
        ]
        assert_all_succeed([stack.enter_context(running(*each, cwd=tmp_path)) for each in commands])
    (run,) = (tmp_path / "runs").iterdir()
    assert_same_run(run, single, tolerance=1e-9)


def test_an_elastic_restart_resumes_in_the_same_folder(single, tmp_path, port):
    elastic = ["--nproc-per-node=2", "--max-restarts=1", "--rdzv-backend=c10d"]
    command = [*TORCHRUN, *elastic, f"--rdzv-endpoint=127.0.0.1:{port}", *TRAIN, "parallel=hybrid"]
    with running(*command, cwd=tmp_path) as process:
        wait_until(lambda: any(count_steps(run) >= 12 for run in tmp_path.glob("runs/*")), process)
        descendants(process)[-1].kill()
        assert_all_succeed([process])
    (run,) = (tmp_path / "runs").iterdir()
    assert "Resuming after step" in (run / "train.log").read_text()
    assert_same_run(run, single, tolerance=1e-9)


def test_the_variables_that_srun_sets_make_one_run(single, tmp_path, port):
    job = {
        "SLURM_JOB_ID": "4711",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
        "MASTER_PORT": str(port),
    }
    tasks = [os.environ | job | {"SLURM_PROCID": rank, "SLURM_LOCALID": "0"} for rank in "01"]
    with ExitStack() as stack:
        started = (running(*TRAIN, "parallel=hybrid", cwd=tmp_path, env=task) for task in tasks)
        assert_all_succeed(list(map(stack.enter_context, started)))
    assert_same_run(tmp_path / "runs" / "slurm-4711.0", single, tolerance=1e-9)


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a1", "a1"), ("gpu[07-09,12],cpu1", "gpu07"), ("x,y[1-2]", "x"), ("r[1,3]n[05-06]", "r1n05")],
)
def test_first_host(nodes, first):
    assert first_host(nodes) == first


def fail_on_rank_1(seat):
    with Rendezvous(seat, 600).join(torch.device("cpu")) as ranks:
        ranks.sum(torch.tensor([1 / (1 - seat.rank)]))


def test_a_rank_s_error_is_reported_and_no_process_is_left():
    before = psutil.Process().children()
    with pytest.raises(RuntimeError, match=r"(?s)Rank 1 failed.*ZeroDivisionError"):
        launch(fail_on_rank_1, 2)
    assert psutil.Process().children() == before


def test_a_time_limit_ends_the_ranks():
    with pytest.raises(UserError, match="time limit"):
        launch(print, 1, time_limit=0.01)


@pytest.mark.parametrize("tensor", [torch.ones(2, 3).T, torch.ones(2, device="meta")])
def test_nccl_s_rules_hold_on_the_cpu(tensor):
    with pytest.raises(ValueError, match="NCCL needs"):
        Ranks(torch.device("cpu")).concatenate(tensor, 0)
