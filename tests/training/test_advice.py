"""A run that would go wrong in silence says so."""

import numpy as np
import pytest
import torch

from alexnet import configure
from alexnet.devices import Precision
from alexnet.training import advice
from alexnet.training.metrics import error_at_chance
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


@pytest.mark.parametrize(
    ("asked", "chosen", "warns"), [("auto", "bf16", 0), ("auto", "fp32", 1), ("fp32", "fp32", 0)]
)
def test_a_gpu_without_bf16(asked, chosen, warns, warnings):
    precision = Precision(chosen, torch.device("cuda"))
    advice.warn_of_slow_arithmetic(configure(f"precision={asked}"), precision)
    assert ["precision=fp16" in each for each in warnings] == [True] * warns


def test_chance_allows_for_luck_and_for_a_common_class():
    assert error_at_chance(np.arange(50_000) % 1000) == pytest.approx(98.9)
    assert error_at_chance(np.arange(100) % 10) == pytest.approx(81)
    assert error_at_chance(np.arange(10_000) // 9000) == pytest.approx(9)


def test_epochs_at_chance_bring_a_warning_and_are_no_plateau(tmp_path, warnings):
    train_small(tmp_path, "recipe=paper", "recipe.lr=1e-6", "recipe.plateau.patience=1")
    assert {step["lr"] for step in read_steps(tmp_path)} == {1e-6}
    assert ["After 3 epochs the net is no better" in each for each in warnings] == [True]
    advice.warn_if_still_at_chance([90, 90, 70], 81)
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
    advice.warn_if_still_at_chance([error] * 3, error_at_chance(np.array(labels)))
    assert len(warnings) == warns
