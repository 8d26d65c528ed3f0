import copy

import pytest
import torch
import torch.nn.functional as F

from alexnet import configure
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import net_from_weights
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.training.schedule import Schedule
from alexnet.training.sgd import PaperSGD
from tests.support import SMALL
from tests.training.test_step import first_step


def plan(*overrides, epochs, steps_per_epoch=10, batch_size=128):
    return Schedule.stretched(configure(*overrides).recipe, epochs, steps_per_epoch, batch_size)


def paper_sgd(net, recipe):
    context = ParallelContext.alone(trace_alexnet(configure(*SMALL).model, 2), torch.device("cpu"))
    return PaperSGD(net, recipe, context, capturable=False)


def printed_rate(recipe, name, epoch):
    if recipe == "paper":  # the test's errors never fall, so a plateau ends every third epoch
        return 0.01 / 10 ** sum(epoch >= drop for drop in (4, 7, 10))
    if name.startswith("conv1") and epoch >= 72:
        return 0
    if name.endswith("bias"):
        return 0.02
    if name.startswith("conv1") and epoch >= 67:
        return 1e-5
    return 0.01 / 10 ** sum(epoch >= drop for drop in (25, 51, 79))


@pytest.mark.parametrize("recipe", ["original", "paper"])
def test_updates_follow_the_printed_rule_through_every_change_of_rate(recipe):
    model = configure(*SMALL).model
    schedule = plan(f"recipe={recipe}", epochs=91, steps_per_epoch=1)
    w = {name: each.double() for name, each in initial_weights(model, "ab", 0).items()}
    v = {name: torch.zeros_like(each) for name, each in w.items()}
    net = net_from_weights(model, "ab", {name: each.clone() for name, each in w.items()})
    optimizer = paper_sgd(net.to(memory_format=torch.channels_last), schedule.recipe)
    torch.manual_seed(0)
    for epoch in range(91):
        optimizer.set_rates(schedule.rates(epoch))
        for name, parameter in net.named_parameters():
            gradient = torch.randn_like(parameter)
            parameter.grad = gradient if parameter.requires_grad else None
            decay = 0 if recipe == "original" and name.endswith("bias") else 0.0005
            if lr := printed_rate(recipe, name, epoch):
                v[name] = 0.9 * v[name] - lr * (gradient + decay * w[name])
                w[name] = w[name] + v[name]
        optimizer.update(None, None)
        schedule.end_epoch(epoch + 1, top1_error=50.0)
    torch.testing.assert_close(dict(net.state_dict()), w, rtol=0, atol=1e-12)


def test_with_the_rate_outside_the_velocity_it_is_torch_s_rule():
    recipe = configure("recipe=paper", "recipe.rate_in_velocity=false").recipe
    ours = torch.nn.ModuleDict({"fc8": torch.nn.Linear(3, 2).double()})
    theirs = copy.deepcopy(ours)
    optimizer = paper_sgd(ours, recipe)
    stock = torch.optim.SGD(theirs.parameters(), momentum=0.9, weight_decay=0.0005)
    for rate in (0.01, 0.01, 0.001, 0.001):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = other.grad = torch.randn_like(own)
        optimizer.set_rates({"weight": rate, "bias": rate})
        optimizer.update(None, None)
        stock.param_groups[0]["lr"] = rate
        stock.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-12)


def test_without_masks_the_net_trains_as_it_is_evaluated():
    trainer, buffer, rates = first_step("cpu", *SMALL, "ablation=no_masks", "precision=fp64")
    batch = trainer.loader.unpack(buffer)
    expected = F.cross_entropy(trainer.net.eval()(batch.images), batch.labels[:, 0])
    loss = trainer.runner.train_on(buffer, rates)
    assert loss.item() == pytest.approx(expected.item(), abs=1e-12)


def test_colour_noise_ends_at_epoch_67_of_the_original_recipe_only():
    original, paper = plan(epochs=91), plan("recipe=paper", epochs=90)
    assert [original.has_colour_noise(step) for step in (669, 670)] == [True, False]
    assert paper.has_colour_noise(899)


def test_the_recipes_last_90_and_91_epochs():
    paper, original = (
        configure(f"experiment={each}", "data=imagenet") for each in ("paper", "imagenet")
    )
    assert (paper.train.epochs, original.train.epochs) == (90, 91)


def test_the_short_recipe_drops_once_at_three_quarters():
    schedule = plan("recipe=short", epochs=8)
    rates = [schedule.rates(step)["conv1.weight"] for step in range(80)]
    assert rates == [0.01] * 60 + [0.001] * 20
    assert schedule.rates(79)["bias"] == 0.02


def test_a_falling_error_keeps_the_rate():
    schedule = plan("recipe=paper", epochs=90)
    for epoch, error in enumerate([90, 80, 81, 80, 70, 71, 72, 69.95], start=1):
        schedule.end_epoch(10 * epoch, error)
    assert [schedule.rates(step)["weight"] for step in (79, 80)] == [0.01, 0.001]


def test_the_rate_scales_with_the_batch_after_a_warm_up():
    schedule = plan("recipe.scale_lr=true", epochs=91, batch_size=512)
    rates = [schedule.rates(step)["weight"] for step in (0, 24, 49, 50, 250)]
    assert rates == pytest.approx([0.0008, 0.02, 0.04, 0.04, 0.004])
    assert plan(epochs=91, batch_size=512).rates(0)["weight"] == 0.01
