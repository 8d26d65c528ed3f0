"""The keys of `recipe=modern`, BatchNorm, and the epochs that a run keeps."""

import math
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import alexnet
from alexnet.data.dataset import open_dataset
from alexnet.errors import UserError
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.training.schedule import Schedule
from alexnet.training.trainer import Trainer
from tests.conftest import ROOT
from tests.simulated_graph import simulated_graphs
from tests.support import SMALL, assert_same_run, read_checkpoint, read_losses, train_small

MODERN = ["recipe=modern", "precision=fp64", "train.max_steps=7"]


def trainer_of(*keys):
    config = alexnet.configure(*SMALL, "precision=fp64", "model.dropout=0", *keys)
    trace = trace_alexnet(config.model, 10)
    dataset = open_dataset(config.data, config.model.image_size)
    return Trainer(config, dataset, ParallelContext.alone(trace, torch.device("cpu")))


def test_the_warm_up_is_linear_and_the_cosine_keeps_its_last_rate():
    recipe = alexnet.configure("recipe=modern").recipe
    schedule = Schedule.stretched(recipe, epochs=20, steps_per_epoch=10, batch_size=32)
    rates = [schedule.rates(step)["weight"] / recipe.lr for step in range(250)]
    assert rates[:10] == pytest.approx([step / 10 for step in range(1, 11)])
    assert rates[10:200] == pytest.approx([math.cos(math.pi * n / 380) ** 2 for n in range(190)])
    assert set(rates[199:]) == {rates[199]} and rates[199] > 0
    assert set(schedule.rates(50).values()) == {rates[50] * recipe.lr}


def test_the_modern_recipe_follows_a_plain_loop_with_soft_targets():
    ours, plain = trainer_of("recipe=modern"), trainer_of("recipe=modern", "recipe.mixup=0")
    parameters = list(plain.net.parameters())
    groups = [
        {"params": [each for each in parameters if each.dim() > 1], "weight_decay": 0.05},
        {"params": [each for each in parameters if each.dim() == 1], "weight_decay": 0},
    ]
    optimizer, weights = torch.optim.AdamW(groups), []
    steps = range(6)
    for step, mixed, unmixed in zip(
        steps, ours.loader.buffers(steps), plain.loader.buffers(steps), strict=True
    ):
        batch, weight = plain.loader.unpack(unmixed), ours.loader.unpack(mixed).mixup_weight.item()
        images, targets = (
            weight * each + (1 - weight) * each.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
            for each in (batch.images, 0.9 * F.one_hot(batch.labels[:, 0], 10).double() + 0.01)
        )
        for group in optimizer.param_groups:
            group["lr"] = ours.schedule.rates(step)["weight"]
        optimizer.zero_grad()
        loss = F.cross_entropy(plain.net(images), targets)
        loss.backward()
        optimizer.step()
        assert ours.runner.train_on(mixed, ours.schedule.rates(step)) == pytest.approx(
            loss.item(), 1e-9
        )
        weights.append(weight)
    torch.testing.assert_close(ours.net.state_dict(), plain.net.state_dict(), rtol=0, atol=1e-9)
    assert 0.5 <= min(weights) < 0.95


@pytest.fixture(scope="module")
def modern_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modern")
    train_small(folder, *MODERN)
    return folder


@pytest.mark.parametrize(
    "keys",
    [
        ["parallel=split"],
        ["parallel=hybrid"],
        ["parallel=pipeline"],
        ["parallel=data", "parallel.world_size=3"],  # which parts a pair of images
    ],
)
def test_the_modern_recipe_is_the_same_under_every_strategy(
    modern_run, tmp_path, forked_ranks, keys
):
    train_small(tmp_path, *MODERN, *keys)
    assert_same_run(tmp_path, modern_run, tolerance=1e-9)


def test_a_stored_run_of_adamw_resumes_along_the_same_curve(modern_run, tmp_path):
    shutil.copy(ROOT / "tests/fixtures/adamw-run-fp64.pt", tmp_path / "last.pt")
    train_small(tmp_path, *MODERN)
    assert read_losses(tmp_path) == pytest.approx(read_losses(modern_run)[3:], abs=1e-6)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_graph_follows_the_cosine_and_the_mixup(tmp_path, monkeypatch, precision):
    run = "recipe=modern", f"precision={precision}"
    with simulated_graphs():
        train_small(tmp_path / "graph", *run, "train.max_steps=12")
        assert train_small(tmp_path / "graph", *run)["routes"]["step"] == "CUDA graph"
        # A run that never captures has the same learning rates, which a graph keeps in fp32.
        monkeypatch.setattr("alexnet.kernels.graph.WARM_UP_STEPS", 25)
        assert train_small(tmp_path / "eager", *run)["routes"]["step"] == "eager"
    assert_same_run(tmp_path / "graph", tmp_path / "eager", tolerance=0)


def test_batch_norm_takes_the_place_of_the_lrn_and_divides_by_column(tmp_path, forked_ranks):
    for strategy in ("single", "split"):
        train_small(tmp_path / strategy, *MODERN, "model.batch_norm=true", f"parallel={strategy}")
    assert_same_run(tmp_path / "split", tmp_path / "single", tolerance=1e-9)
    net = alexnet.load(tmp_path / "split/last.pt")
    for stage in (net.after_conv1, net.after_conv2):
        assert list(map(type, stage)) == [nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d]
        assert stage.batch_norm.running_mean.any()
    assert not net.config.relative_keys


def test_the_chosen_epochs_are_kept(small_run, tmp_path):
    train_small(tmp_path, "train.keep_epochs=[0,2,5]")
    kept = {each.name: read_checkpoint(tmp_path, each.name) for each in tmp_path.glob("epoch-*")}
    steps = {name: each["step"] for name, each in kept.items()}
    assert steps == {"epoch-0.pt": 0, "epoch-2.pt": 10, "epoch-5.pt": 25}
    assert_same_run(tmp_path, small_run, tolerance=0)
    torch.testing.assert_close(kept["epoch-5.pt"]["model"], read_checkpoint(small_run)["model"])
    assert not alexnet.load(tmp_path / "epoch-0.pt").fc8.bias.any()


def test_an_epoch_that_is_past_cannot_be_kept(tmp_path):
    train_small(tmp_path, "train.max_steps=6")
    with pytest.raises(UserError, match="past epoch 1,"):
        train_small(tmp_path, "train.max_steps=10", "train.keep_epochs=[1,2]")


@pytest.mark.parametrize(
    "key",
    [
        *("recipe.optimizer=adam", "recipe.schedule=linear", "recipe.label_smoothing=1"),
        *("recipe.mixup=-1", "train.keep_epochs=[6]"),
    ],
)
def test_a_value_out_of_range_is_refused(key):
    with pytest.raises(UserError, match=key.partition("=")[0]):
        alexnet.configure(*SMALL, key)
