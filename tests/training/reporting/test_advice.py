"""A run that would go wrong in silence says so."""

import numpy as np
import pytest
import torch

from alexnet import configure
from alexnet.training.metrics import error_at_chance
from alexnet.training.reporting import advice
from tests.support import read_steps, train_small


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(advice.logger, "warning", messages.append)
    return messages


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
    advice.warn_of_an_unscaled_rate(configure(*overrides))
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
    monkeypatch.setattr(advice, "DRIVER_FILE", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    advice.warn_of_idle_gpus(configure(f"device={device}"), ranks)
    assert [remedy in each for each in warnings] == [True] * bool(remedy)


def test_chance_allows_for_luck_and_for_a_common_class():
    assert error_at_chance(np.arange(50_000) % 1000) == pytest.approx(98.9)
    assert error_at_chance(np.arange(100) % 10) == pytest.approx(81)
    assert error_at_chance(np.arange(10_000) // 9000) == pytest.approx(9)


def test_epochs_at_chance_are_no_plateau_and_the_end_names_the_cause(tmp_path, warnings):
    train_small(tmp_path, "recipe=paper", "recipe.lr=1e-6", "recipe.plateau.patience=1")
    assert {step["lr"] for step in read_steps(tmp_path)} == {1e-6}
    start, end = warnings
    assert "25 steps may be too few" in start and "train.epochs=40" in start
    assert "no better than guessing. Most likely those are too few steps" in end


def history(error, step=1000, epoch=10.0, loss=2.3, in_training=90):
    entry = {"step": step, "epoch": epoch, "top1_error": error, "loss": loss}
    return [entry | {"train_top1_error": in_training}] * 3


@pytest.mark.parametrize(
    ("keys", "found", "cause"),
    [
        ([], {"step": 20}, "train.epochs=100"),
        ([], {"step": 20, "epoch": 0.5}, "train.max_steps"),
        ([], {"in_training": 5}, "has learnt its 256 training images"),
        ([], {"loss": 500}, "has shot up"),
        (["recipe.lr=1e-6"], {}, "too low"),
        (["model=paper"], {}, "paper's initial weights"),
        ([], {}, "too high"),
    ],
)
def test_the_likeliest_cause_of_chance(keys, found, cause, warnings):
    config = configure("experiment=tiny", *keys)
    advice.warn_if_at_chance(config, history(90, **found), 85, 256, is_last=True)
    assert [cause in each for each in warnings] == [True]


@pytest.mark.parametrize(("step", "epoch", "warns"), [(60, 3.0, 0), (300, 3.0, 1), (400, 4.0, 0)])
def test_a_run_under_way_is_judged_once_it_could_have_learnt(step, epoch, warns, warnings):
    advice.warn_if_at_chance(configure(), history(90, step, epoch), 85, 256, is_last=False)
    assert len(warnings) == warns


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
    chance = error_at_chance(np.array(labels))
    advice.warn_if_at_chance(configure(), history(error), chance, 256, is_last=True)
    assert len(warnings) == warns
