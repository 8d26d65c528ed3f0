"""A run that is continued is the run that was never broken."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from alexnet.errors import UserError
from tests.data.layout import pictures
from tests.support import assert_same_run, read_checkpoint, read_steps, train_small


def test_a_run_changes_strategy_and_ranks_mid_epoch_and_across_a_drop(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    train_small(unbroken, "precision=fp64")
    for strategy, last_step in [("split", 7), ("data", 13), ("hybrid", 21), ("single", 25)]:
        train_small(
            broken, "precision=fp64", f"parallel={strategy}", f"train.max_steps={last_step}"
        )
    assert [step["lr"] for step in read_steps(broken)] == [0.001] * 19 + [0.0001] * 6
    assert_same_run(broken, unbroken, tolerance=1e-8)


@pytest.mark.parametrize(
    "overrides",
    [
        ["recipe=original"],
        ["recipe=paper", "recipe.plateau.patience=2", "recipe.plateau.min_gain=100"],
        ["recipe.scale_lr=true", "recipe.warmup_epochs=10"],
        ["precision=fp16"],
    ],
    ids=["milestones", "plateau", "warm-up", "loss scaler"],
)
def test_every_kind_of_state_is_restored(tmp_path, overrides, monkeypatch):
    monkeypatch.setattr("alexnet.training.metrics.error_at_chance", lambda labels: 101)
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    train_small(unbroken, *overrides)
    for last_step in (3, 10, 13, 21, 25):
        train_small(broken, *overrides, f"train.max_steps={last_step}")
    assert len({step["lr"] for step in read_steps(broken)}) > 1
    assert_same_run(broken, unbroken, tolerance=0)
    assert read_checkpoint(broken)["loss_scaler"] == read_checkpoint(unbroken)["loss_scaler"]


def test_repeated_steps_are_logged_once(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    shutil.copy(run / "previous.pt", run / "last.pt")  # as if killed just before the last save
    with (run / "steps.jsonl").open("a") as file:
        file.write('{"step": 26, "lo')
    train_small(run)
    assert_same_run(run, small_run, tolerance=0)
    steps = {}
    for path in sorted((run / "tensorboard").iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    for tag in ("train/loss", "train/lr", "train/images_per_second"):
        assert steps[tag] == list(range(1, 26))
    errors = (f"{split}/top{k}_error" for split in ("train", "val") for k in (1, 5))
    for tag in (*errors, "weights/fc6.weight", "conv1/column 1"):
        assert steps[tag] == [5, 10, 15, 20, 25]


def test_a_finished_run_is_left_alone_until_it_gets_more_epochs(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    written = (run / "last.pt").stat().st_mtime_ns
    assert train_small(run, "parallel=split")["parallel"] == "single"
    assert train_small(run, "eval.views=10")["views"] == 10
    assert (run / "last.pt").stat().st_mtime_ns == written
    train_small(run, "train.epochs=20", "train.max_steps=30")
    assert [step["lr"] for step in read_steps(run)[25:]] == [0.0001] * 5


@pytest.mark.parametrize(
    "change",
    [
        "model.dropout=0.4",
        "recipe.lr=0.5",
        "seed=3",
        "train.batch_size=8",
        "data.train_per_class=9",
        "data.exif_rotation=False",
    ],
)
def test_another_experiment_is_refused_by_key(small_run, tmp_path, change):
    run = shutil.copytree(small_run, tmp_path / "run")
    key, value = change.split("=")
    with pytest.raises(UserError, match=f"{key}: was .*, now {value}"):
        train_small(run, change)
    for name in ("config.yaml", "metrics.json", "steps.jsonl"):
        assert (run / name).read_bytes() == (small_run / name).read_bytes()
    assert f"{key}: was" in (run / "train.log").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: (root / "val/otter/0.png").unlink(), "validation images of otter .*12.*11"),
        (lambda root: pictures(root, "train/heron/0.png"), "training images of heron .*18.*18"),
        (lambda root: pictures(root, "train/owl/{n}.png"), "new classes: owl"),
        (
            lambda root: (root / "train/heron/0.png").rename(root / "train/maple/9.png"),
            "same image files, with other labels.*\n.*training images of heron, maple",
        ),
    ],
    ids=["removed", "replaced", "a new class", "relabelled"],
)
def test_other_images_are_refused_by_what_differs(change, message, tmp_path):
    root = tmp_path / "images"
    pictures(root, "train/{c}/{n}.png", numbers=range(6))
    pictures(root, "val/{c}/{n}.png")
    keys = ["data=folder", f"data.root={root}", "data.val_per_class=null", "train.max_steps=1"]
    train_small(tmp_path / "run", *keys)
    change(root)
    with pytest.raises(UserError, match=message) as refusal:
        train_small(tmp_path / "run", *keys, "data.workers=1")
    assert "data.workers" not in str(refusal.value)


def test_a_resume_says_that_it_takes_no_other_weights(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    train_small(run, "train.init_from=other.pt")
    assert "WARNING train.init_from is ignored" in (run / "train.log").read_text()
