"""The same entry point under torchrun and srun, and what becomes of a rank's error."""

import os
import socket
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil
import pytest
import torch

from alexnet import configure
from alexnet.errors import UserError
from alexnet.inference.evaluation import EvaluationConfig, evaluate
from alexnet.launch.environment import first_host
from alexnet.launch.processes import launch
from alexnet.launch.rendezvous import Rendezvous
from alexnet.parallel.collectives import Ranks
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


@pytest.mark.slow
def test_two_torchrun_nodes_share_one_folder_and_match_single(single, tmp_path, port):
    nodes = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with ExitStack() as stack:
        commands = [
            [*TORCHRUN, *nodes, f"--node-rank={n}", *TRAIN, "parallel=pipeline"] for n in (0, 1)
        ]
        assert_all_succeed([stack.enter_context(running(*each, cwd=tmp_path)) for each in commands])
    (run,) = (tmp_path / "runs").iterdir()
    assert_same_run(run, single, tolerance=1e-9)


@pytest.mark.slow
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


@contextmanager
def srun(port, folder, *commands):
    """A process for each command, with the variables that srun sets."""
    job = {
        "SLURM_JOB_ID": "4711",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": str(len(commands)),
        "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
        "SLURM_LOCALID": "0",
        "MASTER_PORT": str(port),
    }
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                running(*command, cwd=folder, env=os.environ | job | {"SLURM_PROCID": str(rank)})
            )
            for rank, command in enumerate(commands)
        ]


def test_the_variables_that_srun_sets_make_one_run(single, tmp_path, port):
    with srun(port, tmp_path, *[[*TRAIN, "parallel=hybrid"]] * 2) as tasks:
        assert_all_succeed(tasks)
    assert_same_run(tmp_path / "runs" / "slurm-4711.0", single, tolerance=1e-9)


def evaluate_run(folder, *overrides):
    run = configure(*RUN, *overrides)
    keys = run.data, run.parallel, run.eval, run.device, run.precision
    return evaluate(EvaluationConfig([str(folder / "last.pt")], *keys, None))[0]


def as_a_task(launcher, port, work, info):
    torchrun = {"RANK": info.rank, "WORLD_SIZE": info.size, "MASTER_ADDR": "127.0.0.1"}
    srun = {
        "SLURM_JOB_ID": 4711,
        "SLURM_STEP_NUM_TASKS": info.size,
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_PROCID": info.rank,
        "SLURM_LOCALID": info.rank,
    }
    variables = {"torchrun": torchrun, "srun": srun}[launcher]
    variables |= {"MASTER_PORT": port, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    os.environ.update({name: str(value) for name, value in variables.items()})
    return work()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["ours", "torchrun", "srun"])
@pytest.mark.parametrize(("strategy", "ranks"), [("split", 4), ("pipeline", 4), ("auto", 2)])
def test_a_run_stops_resumes_and_is_evaluated_under_each_launcher(
    small_run, tmp_path, port, forked_ranks, launcher, strategy, ranks
):
    keys = f"parallel={strategy}", f"parallel.world_size={ranks}"

    def run(*call):
        work = partial(*call, *keys)
        if launcher == "ours":
            return work()
        return forked_ranks(partial(as_a_task, launcher, port, work), ranks)

    for last_step in (2, 4):
        metrics = run(train_small, tmp_path / "run", *RUN, f"train.max_steps={last_step}")
    assert metrics["world_size"] == ranks
    train_small(tmp_path / "single", *RUN, "train.max_steps=4")
    assert_same_run(tmp_path / "run", tmp_path / "single", tolerance=1e-9)
    assert run(evaluate_run, small_run) == evaluate_run(small_run)


@pytest.mark.slow
@pytest.mark.parametrize("failing", [0, 1])
def test_under_srun_a_rank_that_fails_early_ends_the_others_with_the_cause(tmp_path, port, failing):
    commands = [[*TRAIN, "parallel=data"] for _ in range(2)]
    commands[failing].append("data.cache_dir=/dev/null/x")
    with srun(port, tmp_path, *commands) as tasks:
        outputs = [each.communicate(timeout=240)[0] for each in tasks]
    assert [each.returncode for each in tasks] == [1, 1]
    assert f"Rank {failing} failed: Cannot write to /dev/null/x" in outputs[1 - failing]
    assert "Traceback" not in "".join(outputs)


def preparing(work):
    """A rank that does `work` before it meets the others, with a timeout of 3 seconds."""
    program = f"""
import os, pathlib, sys, time
from alexnet.launch.environment import rank_from_environment
from alexnet.launch.rendezvous import start_rank
info = rank_from_environment()
pathlib.Path(f"{{info.rank}}.imported").touch()
while len(list(pathlib.Path().glob("*.imported"))) < info.size:
    time.sleep(0.01)
with start_rank(info, "cpu", timeout=3) as join_group:
    {work}
    print(join_group().size, "ranks met")
"""
    return ["-c", program]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("works", "status", "message"),
    [
        (["pass", "time.sleep(7)"], 0, "2 ranks met"),
        (["time.sleep(600)", "1 / 0", "pass"], 1, "Rank 1 failed: division by zero"),
        (["pass", "os.kill(os.getpid(), 9)"], 1, "Rank 1 has died or frozen"),
        (["time.sleep(1); os.kill(os.getpid(), 9)", "time.sleep(600)"], 1, "Rank 0, through which"),
    ],
    ids=["slow", "failed beside a slow one", "killed", "first killed"],
)
def test_under_srun_a_slow_rank_is_waited_for_and_a_dead_one_is_not(
    tmp_path, port, works, status, message
):
    with srun(port, tmp_path, *map(preparing, works)) as tasks:
        for work, task in zip(works, tasks, strict=True):
            output = task.communicate(timeout=120)[0]
            if "kill" not in work and work != "1 / 0":
                assert task.returncode == status and message in output, output


WITHOUT_POSIX = """
import mmap, os, runpy, signal, sys
import filelock, hydra, psutil, torch, torchvision, tqdm  # these have their own ways on Windows
for module, names in {
    signal: "SIGUSR1 SIGUSR2 SIGKILL SIGALRM SIGHUP pthread_kill",
    os: "fork killpg pread preadv pwrite posix_fadvise posix_fallocate sched_getaffinity",
    mmap: "MADV_RANDOM MADV_WILLNEED MADV_DONTNEED PROT_READ MAP_SHARED",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(fcntl=None, resource=None, pwd=None)
def fsync(descriptor, flush=os.fsync):
    os.write(descriptor, b"")  # Windows flushes only what is open for writing, so no folder
    flush(descriptor)
os.fsync = fsync
runpy.run_module("alexnet.train", run_name="__main__", alter_sys=True)
"""


@pytest.mark.slow
def test_single_needs_nothing_that_only_posix_has_and_the_others_say_so(tmp_path):
    sweep = ["parallel=single,split", "run_dir=runs", "data.cache_dir=cache", "-m"]
    with running("-c", WITHOUT_POSIX, *SMALL, *sweep, cwd=tmp_path) as process:
        output = process.communicate(timeout=240)[0]
    assert output.count("\nTop-1 error") == 1 and "Traceback" not in output, output
    assert "on Windows, use WSL" in output


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a1", "a1"), ("gpu[07-09,12],cpu1", "gpu07"), ("x,y[1-2]", "x"), ("r[1,3]n[05-06]", "r1n05")],
)
def test_first_host(nodes, first):
    assert first_host(nodes) == first


def fail_on_rank_1(info):
    with Rendezvous(info, 600).join(torch.device("cpu")) as ranks:
        ranks.all_reduce(torch.tensor([1 / (1 - info.rank)]))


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
        Ranks(torch.device("cpu")).all_gather(tensor, 0)


def test_a_script_s_matmul_precision_reaches_the_ranks():
    torch.set_float32_matmul_precision("high")
    try:
        assert launch(lambda _: torch.get_float32_matmul_precision(), 1) == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
