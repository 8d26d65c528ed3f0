"""Only a run's real steps call the objects that were passed to `fit`."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from alexnet import UserError
from tests.support import assert_same_run, read_checkpoint, read_losses
from tests.training.own import run, small_net


class WarmingUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, logits, labels):
        self.calls += 1
        return F.cross_entropy(logits, labels) * (self.calls / 10).clamp(max=1)


def test_no_part_is_called_but_by_a_step(tmp_path):
    net, losses, steps, passes = small_net(), [], [], []
    net.register_forward_hook(lambda module, *_: passes.append(module.training))

    def loss(logits, labels):
        losses.append(len(labels))
        return F.cross_entropy(logits, labels)

    def transform(images, step):
        steps.append(step)
        return images

    run(tmp_path, model=net, loss=loss, transform=transform)
    assert losses == [16] * 7 and sum(passes) == 7
    assert steps == sorted(steps) and set(steps) == set(range(1, 8))


def test_a_loss_s_state_dict_is_saved(tmp_path):
    run(tmp_path / "whole", loss=(whole := WarmingUp()))
    run(tmp_path / "resumed", "train.max_steps=3", loss=WarmingUp())
    run(tmp_path / "resumed", loss=(resumed := WarmingUp()))
    assert_same_run(tmp_path / "resumed", tmp_path / "whole", tolerance=0)
    assert whole.calls == resumed.calls == 7


def test_a_loss_with_a_state_that_cannot_be_saved_is_not_resumed(tmp_path):
    def counting():
        calls = []
        return lambda *given: calls.append(1) or F.cross_entropy(*given) * len(calls) / 10

    run(tmp_path, "train.max_steps=3", loss=counting())
    with pytest.raises(UserError, match="state"):
        run(tmp_path, loss=counting())
    assert len(read_losses(tmp_path)) == 3


def test_a_loss_that_is_nan_on_the_trial_s_inputs_resumes(tmp_path):
    def loss(logits, labels):
        return F.cross_entropy(logits, labels) * (1 if len(labels) == 16 else torch.nan)

    run(tmp_path, "train.max_steps=3", loss=loss)
    assert run(tmp_path, loss=loss)["steps"] == 7


def test_frozen_weights_belong_to_the_experiment(tmp_path):
    def frozen(shift):
        net = small_net()
        net[0].requires_grad_(False).bias.add_(shift)
        return net

    run(tmp_path, "train.max_steps=3", model=frozen(0))
    with pytest.raises(UserError, match="frozen weights"):
        run(tmp_path, model=frozen(0.1))
    assert run(tmp_path, model=frozen(0))["steps"] == 7


def test_a_layer_that_the_recipe_freezes_keeps_its_statistics(tmp_path):
    run(tmp_path, "recipe.lower_layers_rate=0", model=(net := small_net(nn.BatchNorm2d)))
    torch.testing.assert_close(net[1].state_dict(), nn.BatchNorm2d(4).double().state_dict())


def test_but_not_in_a_run_that_an_earlier_release_began(tmp_path):
    frozen, net = "recipe.lower_layers_rate=0", small_net(nn.BatchNorm2d)
    run(tmp_path, frozen, "train.max_steps=2", model=net)
    saved = read_checkpoint(tmp_path)
    del saved["freezes_statistics"]
    torch.save(saved, tmp_path / "last.pt")
    for steps in (4, 7):
        run(tmp_path, frozen, f"train.max_steps={steps}", model=net)
    assert net[1].num_batches_tracked == 5


class NoisyLater(nn.Module):
    """No trial before the run sees it draw."""

    def __init__(self, _):
        super().__init__()

    def forward(self, x):
        is_real = self.training and len(x) == 8 and random.random() < 0.3
        return x + torch.randn_like(x) if is_real else x


def test_a_net_that_seldom_draws_never_gives_another_run_on_two_ranks(tmp_path, forked_ranks):
    with pytest.raises(UserError, match="random numbers"):
        run(tmp_path, "parallel=data", model=small_net(NoisyLater))


def test_an_iterable_data_set_is_refused_by_its_cause(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter([])

    with pytest.raises(UserError, match=r"(?i)iterable"):
        run(tmp_path, data=(Stream(), None))
