"""A run that would go wrong in silence says so."""

import json
import logging
import shutil

import numpy as np
import pytest
import torch

from alexnet import configure
from alexnet.errors import UserError
from alexnet.kernels.acceleration import accelerate
from alexnet.model.network import AlexNet
from alexnet.training import guards
from alexnet.training.metrics import error_at_chance
from tests.support import SMALL, read_steps, train_small


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(guards.logger, "warning", messages.append)
    return messages


def test_more_epochs_resume_with_a_warning_that_the_milestones_stay(tmp_path, warnings, caplog):
    caplog.set_level(logging.INFO, "alexnet")
    train_small(tmp_path, "recipe=original", "train.epochs=1", "train.max_steps=4")
    train_small(tmp_path, "recipe=original", "train.epochs=1")
    assert not warnings
    assert (
        train_small(tmp_path, "recipe=original", "train.epochs=91", "train.max_steps=6")["steps"]
        == 6
    )
    (warning,) = warnings
    assert "train.max_steps" in warning and "÷ 10 after epochs 25, 51, 79" in warning
    log = (tmp_path / "train.log").read_text()
    assert log.count("Schedule:") == 3
    assert "Schedule: 91 epochs; rate 0.001, ÷ 10 after epochs 0.2, 0.6, 0.8;" in log
    assert "conv1 frozen after 0.8" in log


@pytest.mark.parametrize(
    ("overrides", "warns"),
    [
        ([], False),
        (["train.batch_size=192"], False),
        (["train.batch_size=1024"], True),
        (["train.batch_size=16"], True),
        (["train.batch_size=1024", "recipe.lr=0.005"], True),
        (["train.batch_size=1024", "recipe.lr=0.08"], False),
        (["train.batch_size=1024", "recipe.scale_lr=true"], False),
    ],
)
def test_a_far_batch_needs_a_scaled_rate(overrides, warns, warnings):
    guards.warn_of_an_unscaled_rate(configure(*overrides))
    assert ["recipe.scale_lr=true" in each for each in warnings] == [True] * warns


@pytest.mark.parametrize(
    ("device", "gpus", "ranks", "remedy"),
    [
        ("auto", 0, 1, "alexnet.doctor"),
        ("cpu", 0, 1, None),
        ("auto", 8, 2, "parallel=auto"),
        ("cuda", 2, 2, None),
        ("cpu", 8, 1, None),
    ],
)
def test_unused_gpus(device, gpus, ranks, remedy, warnings, monkeypatch, tmp_path):
    monkeypatch.setattr(guards, "DRIVER_FILE", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    guards.warn_of_idle_gpus(configure(f"device={device}"), ranks)
    assert [remedy in each for each in warnings] == [True] * bool(remedy)


@pytest.mark.parametrize(
    ("overrides", "precision", "kernels", "remedies"),
    [
        ([], "bf16", "triton", []),
        ([], "fp32", "triton", ["precision=fp16"]),
        (["precision=fp32"], "fp32", "triton", []),
        ([], "bf16", "plain", ["alexnet.doctor"]),
        (["train.kernels=plain"], "bf16", "plain", []),
        (["model.activation=tanh"], "bf16", "triton", ["train.compile=true"]),
        (["model.normalisation=false"], "bf16", "plain", []),
    ],
)
def test_a_gpu_s_slow_paths(overrides, precision, kernels, remedies, warnings):
    if kernels == "triton":
        pytest.importorskip("triton")
    config = configure(*SMALL, *overrides)
    net = AlexNet(config.model, "ab").to("cuda" if torch.cuda.is_available() else "cpu")
    guards.warn_of_a_slow_gpu_path(config, accelerate(net, kernels=kernels), precision)
    assert all(remedy in each for remedy, each in zip(remedies, warnings, strict=True))


def test_chance_allows_for_luck_and_for_a_common_class():
    assert error_at_chance(np.arange(50_000) % 1000) == pytest.approx(98.9)
    assert error_at_chance(np.arange(100) % 10) == pytest.approx(81)
    assert error_at_chance(np.arange(10_000) // 9000) == pytest.approx(9)


def test_epochs_at_chance_bring_a_warning_and_are_no_plateau(tmp_path, warnings):
    train_small(tmp_path, "recipe=paper", "recipe.lr=1e-6", "recipe.plateau.patience=1")
    assert {step["lr"] for step in read_steps(tmp_path)} == {1e-6}
    assert ["After 3 epochs the net is no better" in each for each in warnings] == [True]
    guards.warn_if_still_at_chance([90, 90, 70], 81)
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("labels", "error", "warns"),
    [
        ([0, 1] * 4, 0, False),
        ([0, 1] * 4, 25, False),
        ([0, 1] * 4, 50, True),
        ([0] * 3, 0, False),
        ([0] * 9 + [1], 0, False),
        (range(1000), 99, True),
    ],
)
def test_few_validation_images_do_not_make_a_good_net_a_guess(labels, error, warns, warnings):
    guards.warn_if_still_at_chance([error] * 3, error_at_chance(np.array(labels)))
    assert len(warnings) == warns


@pytest.mark.parametrize(
    "name", ["config.yaml", "machine.json", "metrics.json", "steps.jsonl", "epoch-1.pt", "best.pt"]
)
def test_a_run_leaves_the_user_s_file_alone(tmp_path, name):
    (tmp_path / name).write_text("mine: 1\n")
    with pytest.raises(UserError, match=name):
        train_small(tmp_path)
    assert (tmp_path / name).read_text() == "mine: 1\n"


def records(folder):
    names = ["metrics.json", "steps.jsonl", "config.yaml", "machine.json"]
    files = [*(folder / name for name in names), *sorted(folder.glob("tensorboard/*"))]
    return {path.name: path.read_bytes() for path in files if path.exists()}


def without(names, run, folder):
    shutil.copytree(run, folder)
    for name in names:
        (folder / name).unlink()
    return folder, records(folder)


def test_a_finished_run_without_checkpoints_is_refused_and_left_whole(small_run, tmp_path):
    run, before = without(["last.pt", "previous.pt", "best.pt"], small_run, tmp_path / "run")
    with pytest.raises(UserError, match="another run_dir"):
        train_small(run)
    assert records(run) == before


@pytest.mark.parametrize(
    "deleted", [["last.pt", "best.pt"], ["last.pt", "previous.pt", "best.pt", "metrics.json"]]
)
def test_records_that_a_start_would_cut_are_kept_aside(small_run, tmp_path, deleted):
    run, before = without(deleted, small_run, tmp_path / "run")
    train_small(run, "train.max_steps=21")
    assert records(run / "earlier-1") == before
    assert json.loads((run / "metrics.json").read_text())["steps"] == 21
