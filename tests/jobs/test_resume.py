"""A run that is continued is the run that was never broken."""

import re
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from alexnet.errors import UserError
from tests.data.layout import pictures
from tests.support import SMALL, assert_same_run, read_checkpoint, read_steps, train_small


def test_a_run_changes_strategy_and_ranks_mid_epoch_and_across_a_drop(tmp_path, forked_ranks):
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
    board = EventAccumulator(str(run / "tensorboard"), {"histograms": 0, "images": 0}).Reload()
    for tag in ("train/loss", "train/lr", "train/images_per_second"):
        assert [each.step for each in board.Scalars(tag)] == list(range(1, 26))
    errors = (board.Scalars(f"{split}/top{k}_error") for split in ("train", "val") for k in (1, 5))
    for events in (*errors, board.Histograms("weights/fc6.weight"), board.Images("conv1/column 1")):
        assert [each.step for each in events] == [5, 10, 15, 20, 25]


def test_a_finished_run_is_left_alone_until_it_gets_more_epochs(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    written = (run / "last.pt").stat().st_mtime_ns
    assert train_small(run, "parallel=split")["parallel"] == "single"
    assert train_small(run, "eval.views=10")["views"] == 10
    assert (run / "last.pt").stat().st_mtime_ns == written
    train_small(run, "train.epochs=10", "train.max_steps=30")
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
    with pytest.raises(UserError, match="have changed since"):
        train_small(tmp_path / "run", *keys)
    moved = root.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=message) as refusal:
        train_small(tmp_path / "run", *keys, f"data.root={moved}", "data.workers=1")
    assert "data.workers" not in str(refusal.value)


@pytest.mark.parametrize(
    ("recipe", "lengths", "cause"),
    [
        ("original", [1, 2, 3], r"(?s)for 1 epochs.*2 more at its last.*train\.max_steps"),
        ("modern", [1, 2], "1 more at its last learning rate"),
        ("paper", [1, 3, 2], "has already done 15 steps"),  # its schedule does not stretch
    ],
)
def test_a_length_that_the_schedule_cannot_serve_is_refused(tmp_path, recipe, lengths, cause):
    for epochs in lengths[:-1]:
        train_small(tmp_path, f"recipe={recipe}", f"train.epochs={epochs}")
    with pytest.raises(UserError, match=cause):
        train_small(tmp_path, f"recipe={recipe}", f"train.epochs={lengths[-1]}")


def test_a_stored_run_may_repeat_a_key_that_has_no_effect(small_run, tmp_path):
    saved = read_checkpoint(small_run)
    saved["config"]["recipe"]["warmup_epochs"] = 3
    torch.save(saved, tmp_path / "last.pt")
    assert train_small(tmp_path, "recipe.warmup_epochs=3")["steps"] == 25
    with pytest.raises(UserError, match="would have no effect"):
        train_small(tmp_path / "new", "recipe.warmup_epochs=3")


def test_a_trial_says_how_long_the_whole_run_would_take(run_command):
    output = run_command("train", *SMALL, "train.max_steps=4").stdout
    assert re.search(r"the whole run would take about .*hours", output)
    assert "would take" not in run_command("train", *SMALL, "train.max_steps=3").stdout


def test_added_epochs_leave_the_milestones_where_they_are(tmp_path, caplog):
    caplog.set_level("INFO", "alexnet")
    for epochs in (1, 2):
        train_small(tmp_path, "recipe=original", f"train.epochs={epochs}")
    assert "Schedule: 2 epochs; rate 0.001, ÷ 10 after epochs 0.2, 0.6, 0.8;" in caplog.text
    assert caplog.text.count("conv1 frozen after 0.8") == 2


def test_the_starting_weights_are_a_part_of_the_experiment(small_run, tmp_path):
    run, source, moved = tmp_path / "run", tmp_path / "source.pt", tmp_path / "moved.pt"
    shutil.copy(small_run / "last.pt", source)
    train_small(run, f"train.init_from={source}", "train.max_steps=1")
    source.rename(moved)
    assert train_small(run, f"train.init_from={moved}", "train.max_steps=2")["steps"] == 2
    shutil.copy(small_run / "previous.pt", moved)
    for other in (moved, small_run / "previous.pt", "null"):
        with pytest.raises(UserError, match=r"another experiment.*\n  train\.init_from"):
            train_small(run, f"train.init_from={other}")


def test_nothing_is_chosen_on_a_test_split(tmp_path):
    pictures(tmp_path / "images", "train/{c}/{n}.png", numbers=range(6))
    pictures(tmp_path / "images", "test/{c}/{n}.png")
    keys = ["data=folder", f"data.root={tmp_path / 'images'}", "data.val=test"]
    assert train_small(tmp_path / "run", *keys)["is_test_split"]
    assert not (tmp_path / "run/best.pt").exists()
    with pytest.raises(UserError, match=r"test split.*recipe\.plateau\.drops=0"):
        train_small(tmp_path / "plateau", *keys, "recipe=paper")
