"""Real processes, killed and signalled."""

import os
import shlex
import signal
import time

import pytest
import torch.distributed as dist

from alexnet.errors import UserError
from alexnet.launch.processes import launch
from alexnet.launch.rendezvous import start_rank
from alexnet.launch.signals import stop_requests
from tests.support import (
    SMALL,
    assert_same_run,
    count_steps,
    descendants,
    is_gone,
    read_checkpoint,
    running,
    train_small,
    wait_until,
)

# 80 steps, with the rate dropped after 60.
LONGER = ["data.train_per_class=32", "train.epochs=4", "precision=fp64"]
SAVE_EVERY_STEP = "train.checkpoint_minutes=0"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    runs = {}

    def under(strategy):
        if strategy not in runs:
            runs[strategy] = tmp_path_factory.mktemp(strategy)
            train_small(runs[strategy], *LONGER, f"parallel={strategy}")
        return runs[strategy]

    return under


def start(run, *overrides):
    return running("-m", "alexnet.train", *SMALL, *LONGER, f"run_dir={run}", *overrides)


def finish(process, ranks=()):
    output = process.communicate(timeout=60)[0]
    wait_until(lambda: all(map(is_gone, ranks)), seconds=20)
    assert "Traceback" not in output
    return output


@pytest.mark.parametrize("strategy", ["single", pytest.param("split", marks=pytest.mark.slow)])
def test_sigkill_mid_epoch(unbroken, tmp_path, strategy):
    with start(tmp_path, f"parallel={strategy}") as process:
        wait_until(lambda: count_steps(tmp_path) >= 45, process)
        ranks = descendants(process)
        process.kill()  # only the launcher: its ranks must notice
        finish(process, ranks)
    assert read_checkpoint(tmp_path)["step"] < 80
    train_small(tmp_path, *LONGER, f"parallel={strategy}")
    assert_same_run(tmp_path, unbroken(strategy), tolerance=0)


@pytest.mark.slow
def test_sigkill_mid_save(unbroken, tmp_path):
    draft = tmp_path / "last.pt.partial"
    with start(tmp_path, SAVE_EVERY_STEP) as process:
        while True:  # freeze the run first, to be sure that the kill lands inside a save
            wait_until(lambda: count_steps(tmp_path) >= 23 and draft.exists(), process)
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            if draft.exists():
                break
            process.send_signal(signal.SIGCONT)
        process.kill()
        finish(process)
    assert draft.exists()
    train_small(tmp_path, *LONGER)
    assert_same_run(tmp_path, unbroken("single"), tolerance=0)


@pytest.mark.parametrize(
    ("strategy", "number", "send"),
    [
        ("single", signal.SIGINT, os.killpg),
        pytest.param("split", signal.SIGTERM, os.killpg, marks=pytest.mark.slow),
        pytest.param("hybrid", signal.SIGUSR1, os.kill, marks=pytest.mark.slow),
        pytest.param("data", signal.SIGUSR2, os.killpg, marks=pytest.mark.slow),
        pytest.param("pipeline", signal.SIGTERM, os.kill, marks=pytest.mark.slow),
    ],
)
def test_a_signal_saves_and_prints_the_command_that_resumes(
    unbroken, tmp_path, strategy, number, send
):
    run = tmp_path / "it's [a] rün=1"
    with start(run, f"parallel={strategy}") as process:
        wait_until(lambda: count_steps(run) >= 23, process)
        ranks = descendants(process)
        send(process.pid, number)
        output = finish(process, ranks)
    assert process.returncode == 128 + number
    assert 23 <= read_checkpoint(run)["step"] == count_steps(run) < 80
    python, *arguments = shlex.split(output.splitlines()[-1])
    assert python == "python"
    with running(*arguments) as process:
        assert "Resuming after step" in finish(process)
    assert_same_run(run, unbroken(strategy), tolerance=0)


@pytest.mark.slow
def test_a_killed_rank_ends_the_run_which_resumes_under_another_strategy(unbroken, tmp_path):
    with start(tmp_path, "parallel=data", SAVE_EVERY_STEP) as process:
        wait_until(lambda: count_steps(tmp_path) >= 23, process)
        ranks = sorted(descendants(process), key=lambda rank: (rank.create_time(), rank.pid))
        ranks[1].kill()
        assert "Rank 1 was killed by SIGKILL" in finish(process, ranks)
    assert process.returncode == 1
    train_small(tmp_path, *LONGER)
    assert_same_run(tmp_path, unbroken("single"), tolerance=1e-8)


def die_after_the_peer_has_noticed(info):
    with start_rank(info, "cpu", timeout=60) as join_group:
        ranks = join_group()
        if ranks.is_first:
            raise dist.DistNetworkError("Connection closed by peer")
        time.sleep(0.3)
        signal.raise_signal(signal.SIGKILL)


def test_the_dead_rank_is_named_even_if_its_peer_is_heard_first():
    with pytest.raises(UserError, match="Rank 1 was killed by SIGKILL"):
        launch(die_after_the_peer_has_noticed, 2)


@pytest.mark.slow
def test_a_hung_rank_ends_the_run_and_its_folder_is_locked_until_then(tmp_path):
    endless = ["parallel=split", "parallel.timeout=10", "train.epochs=1000"]
    with start(tmp_path, *endless) as process:
        wait_until(lambda: count_steps(tmp_path) >= 3, process)
        ranks = descendants(process)
        ranks[-1].suspend()
        with pytest.raises(UserError, match="Another run is using"):
            train_small(tmp_path, *LONGER)
        assert "parallel.timeout" in finish(process, ranks)
    assert process.returncode == 1


def test_only_a_later_second_ctrl_c_gives_up_the_save():
    with stop_requests() as request:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)  # as when the launcher passes it on
        assert request.signal_number == signal.SIGINT
        request.since -= 3
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
