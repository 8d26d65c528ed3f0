"""What a run shows while it trains."""

import os
import pty
import re
import subprocess
import sys
import termios
import time
from contextlib import suppress

import pytest

from alexnet.system import console
from alexnet.training import loader
from tests.support import SMALL, count_steps, read_checkpoint, train_small


@pytest.fixture(autouse=True)
def _as_a_command_logs(caplog):
    caplog.set_level("INFO", "alexnet")


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_loss_speed_and_time_left(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 160))
    command = [sys.executable, "-m", "alexnet.train", *SMALL, "train.epochs=2"]
    shown = b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"\| 5/10 \[[\d:]+<[\d:?]+, .*loss \d\.\d+, [\d,]+ images/s", shown.decode())


def test_a_closed_pipe_loses_no_step_and_prints_no_error(tmp_path):
    command = [sys.executable, "-m", "alexnet.train", *SMALL, f"run_dir={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 0
    assert count_steps(tmp_path) == read_checkpoint(tmp_path)["step"] == 25
    assert "ERROR" not in (tmp_path / "train.log").read_text()


def test_anything_else_gets_plain_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0)
    train_small(tmp_path, "train.max_steps=3")
    line = r"Training: 2/3 steps, epoch 1, loss \d\.\d+, [\d,]+ images/s, [\d:]+ left\n"
    assert re.search(line, (tmp_path / "train.log").read_text())


def test_a_slow_loader_gets_a_hint(tmp_path, monkeypatch):
    def slowly(*arguments, load=loader.load_ahead, **options):
        for batch in load(*arguments, **options):
            time.sleep(0.5)
            yield batch

    monkeypatch.setattr(loader, "load_ahead", slowly)
    train_small(tmp_path, "train.max_steps=4", "data.workers=0")
    assert "% waiting for data (raise data.workers" in (tmp_path / "train.log").read_text()
