"""A net and a data set small enough to train many times, and ways to read what a run left."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import torch

from alexnet import configure, fit
from alexnet.config import cli

# 80 training images make 5 steps an epoch; 30 validation images leave a last batch of 2.
SMALL = [
    "model=tiny",
    "recipe=short",
    "data=synthetic",
    "model.image_size=76",
    "model.crop_size=68",
    "model.widths={conv1:12,conv2:12,conv3:8,conv4:8,conv5:8,fc6:32,fc7:32}",
    "recipe.lr=0.001",
    "data.train_per_class=8",
    "data.val_per_class=3",
    "train.batch_size=16",
    "train.epochs=5",
    "eval.batch_size=14",
    "device=cpu",
]
# After those, for a net of the test's own: 7 steps on 16×16 crops, with a drop of the rate.
OWN_NET = [
    "model.image_size=20",
    "model.crop_size=16",
    "precision=fp64",
    "recipe.lr=0.01",
    "recipe.lr_drops=[20]",
    "train.max_steps=7",
]


def train_small(run_dir, *overrides, **own):
    return fit(configure(*SMALL, cli.override("run_dir", run_dir), *overrides), **own)


def read_steps(run_dir):
    return [json.loads(line) for line in (run_dir / "steps.jsonl").read_text().splitlines()]


def read_losses(run_dir):
    return [step["loss"] for step in read_steps(run_dir)]


def read_checkpoint(run_dir, name="last.pt"):
    return torch.load(run_dir / name, weights_only=True)


def assert_same_run(found, expected, tolerance):
    """The same steps, rates, losses, error counts, weights and momentum."""
    ours, theirs = read_steps(found), read_steps(expected)
    assert [(s["step"], s["lr"]) for s in ours] == [(s["step"], s["lr"]) for s in theirs]
    assert max(abs(a["loss"] - b["loss"]) for a, b in zip(ours, theirs, strict=True)) <= tolerance
    ours, theirs = read_checkpoint(found), read_checkpoint(expected)
    assert _at_epoch_ends(ours["history"]) == _at_epoch_ends(theirs["history"])
    assert _counts(ours["history"][-1]) == _counts(theirs["history"][-1])
    for key in ("model", "momentum", "optimizer"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=tolerance, atol=tolerance)


def _at_epoch_ends(history):
    return [_counts(entry) for entry in history if entry["epoch"].is_integer()]


def _counts(entry):
    keys = "step", "images", "top1_error", "top5_error", "train_top1_error", "train_top5_error"
    return {key: entry[key] for key in keys}


@contextmanager
def running(*arguments, cwd=None, env=None):
    """`python <arguments>` in a process group of its own, with both outputs in `.stdout`."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in [*descendants(process), process]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def wait_until(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.001)


def count_steps(run_dir):
    path = run_dir / "steps.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
