import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import alexnet
from alexnet import configure
from alexnet.errors import UserError
from alexnet.model.initialisation import initial_weights
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from tests.support import (
    SMALL,
    assert_same_run,
    count_steps,
    read_checkpoint,
    read_losses,
    read_steps,
    train_small,
    wait_until,
)

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-format-1.pt"


@pytest.fixture
def run(small_run, tmp_path):
    return Path(shutil.copytree(small_run, tmp_path / "run"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(torch.load(path)["model"]["conv1.weight"].numpy().tobytes()) + 9] ^= 1
    path.write_bytes(content)


@contextmanager
def files_limited_to(size):
    """The kernel refuses the write, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_load_gives_the_canonical_net_for_evaluation(small_run):
    net = alexnet.load(small_run / "last.pt")
    layers = ["conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7", "fc8"]
    assert list(net.state_dict()) == [f"{x}.{kind}" for x in layers for kind in ("weight", "bias")]
    assert not net.training
    assert net(torch.zeros(2, 3, 68, 68)).shape == (2, len(net.classes)) == (2, 10)


def test_best_holds_the_lowest_top1_error(small_run):
    history = read_checkpoint(small_run)["history"]
    best = min(history, key=lambda entry: entry["top1_error"])
    assert read_checkpoint(small_run, "best.pt")["step"] == best["step"]


def test_format_1_still_opens_predicts_and_resumes(tmp_path, small_run):
    images = 100 * torch.arange(3 * 68 * 68).sin().view(1, 3, 68, 68)
    logits = alexnet.load(FIXTURE)(images)[0, :3].tolist()
    assert logits == pytest.approx([-0.04083, -0.10436, 0.36595], abs=1e-4)
    shutil.copy(FIXTURE, tmp_path / "last.pt")
    assert train_small(tmp_path)["steps"] == 25
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run)[7:], abs=2e-3)


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:5000]), Path.unlink]
)
def test_a_damaged_last_checkpoint_falls_back_with_a_warning(run, small_run, damage):
    damage(run / "last.pt")
    train_small(run)
    assert "Falling back to previous.pt" in (run / "train.log").read_text()
    assert_same_run(run, small_run, tolerance=0)
    assert Checkpoint.load(run / "previous.pt").step == 20


def test_a_folder_of_damaged_checkpoints_is_not_overwritten(run):
    for path in run.glob("*.pt"):
        path.write_text("rubbish")
    with pytest.raises(UserError, match="Every checkpoint"):
        train_small(run)
    assert len(read_steps(run)) == 25


def test_training_goes_on_while_a_snapshot_is_written_once(tmp_path, monkeypatch):
    run, real, written = ["recipe=original", "train.epochs=2"], torch.save, []
    train_small(tmp_path / "stopped", *run, "train.max_steps=5")

    def slow_disk(content, file):
        """The first epoch's file is written only after the second epoch's steps have run."""
        written.append(content["step"])
        wait_until(lambda: count_steps(tmp_path / "whole") == 10, seconds=20)
        real(content, file)

    monkeypatch.setattr(torch, "save", slow_disk)
    train_small(tmp_path / "whole", *run)
    assert written == [5, 10]  # although step 5 also made best.pt
    found = read_checkpoint(tmp_path / "whole", "previous.pt")
    expected = read_checkpoint(tmp_path / "stopped")
    for key in ("model", "momentum"):
        torch.testing.assert_close(found[key], expected[key], rtol=0, atol=0)
    for key in ("step", "momentum_rates", "history", "schedule"):
        assert found[key] == expected[key]


def test_damage_to_the_last_checkpoint_spares_the_best(tmp_path):
    train_small(tmp_path, "train.max_steps=5")
    assert (tmp_path / "best.pt").read_bytes() == (tmp_path / "last.pt").read_bytes()
    flip_a_bit(tmp_path / "last.pt")
    assert RunFolder(tmp_path).latest()[0].name == "best.pt"


@pytest.mark.parametrize("epochs", [6, 10])  # the write fails after the last step, or before
def test_a_full_disk_leaves_the_last_good_checkpoint(run, epochs):
    before = (run / "last.pt").read_bytes()
    with files_limited_to(len(before) // 2), pytest.raises(UserError, match=r"Cannot write .*\.pt"):
        train_small(run, f"train.epochs={epochs}")
    assert count_steps(run) <= 35
    assert (run / "last.pt").read_bytes() == before
    assert not list(run.glob("*.partial"))
    assert train_small(run, "train.epochs=6")["steps"] == 30


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no checkpoint at"),
        (Path.mkdir, "is a folder"),
        (lambda path: path.write_text("hello"), "not a checkpoint"),
        (lambda path: torch.save({"conv1.weight": torch.ones(1)}, path), "not a checkpoint"),
        (lambda path: torch.save(torch.nn.ReLU(), path), "not a checkpoint"),
        (lambda path: torch.save(torch.load(FIXTURE) | {"version": 2}, path), "Upgrade"),
    ],
)
def test_other_files_are_refused(tmp_path, write, message):
    write(tmp_path / "file.pt")
    with pytest.raises(UserError, match=message):
        alexnet.load(tmp_path / "file.pt")


def test_a_newer_format_is_not_passed_over_for_an_older_file(run):
    torch.save(read_checkpoint(run) | {"version": 2}, run / "last.pt")
    with pytest.raises(UserError, match="Upgrade"):
        RunFolder(run).latest()


@pytest.mark.parametrize(
    ("overrides", "inherited"),
    [
        ([], "conv1 conv2 conv3 conv4 conv5 fc6 fc7 fc8"),
        (["data.classes=4"], "conv1 conv2 conv3 conv4 conv5 fc6 fc7"),
        (["model.widths.conv6=8"], "conv1 conv2 conv3 conv4 conv5"),
    ],
)
def test_fine_tuning_takes_the_layers_that_mean_the_same(small_run, tmp_path, overrides, inherited):
    source = small_run / "last.pt"
    train_small(tmp_path, *overrides, f"train.init_from={source}", "train.max_steps=0")
    started, old = read_checkpoint(tmp_path), torch.load(source)["model"]
    new = initial_weights(configure(*SMALL, *overrides).model, started["classes"], 0)
    for name, tensor in started["model"].items():
        assert tensor.equal((old if name.split(".")[0] in inherited.split() else new)[name])


def test_fine_tuning_refuses_other_widths(small_run, tmp_path):
    with pytest.raises(UserError, match="its conv3 is"):
        train_small(tmp_path, f"train.init_from={small_run / 'last.pt'}", "model.widths.conv3=10")
