"""What the releases left: programs written against its strategies, and stopped runs."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from alexnet.parallel.crossing import add_up, gather
from alexnet.parallel.data import Data
from alexnet.parallel.hybrid import Hybrid
from alexnet.parallel.seat import Seat
from alexnet.parallel.single import Single
from alexnet.parallel.split import Split

from alexnet import configure
from alexnet.model.initialisation import initial_weights
from alexnet.parallel.config import STRATEGIES
from tests.support import SMALL, assert_same_run, read_checkpoint, read_losses, train_small

CPU, CLASSES = torch.device("cpu"), list("abc")
# Written by 17ddf50: `SMALL` in fp64, stopped under `split` after step 7, and unbroken.
RUN = Path(__file__).parents[1] / "fixtures" / "released-run-fp64"


@pytest.mark.parametrize("name", ["single", "split", "data", "hybrid", "pipeline"])
def test_a_stopped_run_resumes_along_the_release_s_curve(tmp_path, forked_ranks, name):
    shutil.copy(RUN / "stopped.pt", tmp_path / "last.pt")
    train_small(tmp_path, "precision=fp64", f"parallel={name}")
    ours, theirs = read_checkpoint(tmp_path), read_checkpoint(RUN, "unbroken.pt")
    assert read_losses(tmp_path) == pytest.approx(theirs["losses"][7:], abs=1e-8, rel=0)
    for key in ("model", "momentum"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-8)


# Written by 5ce5fad in the same way, but with a recipe that slows and then freezes conv1.
SECOND_RUN = RUN.with_name("second-release-run-fp64")
SECOND_KEYS = "precision=fp64", "recipe=original"


@pytest.mark.parametrize(("name", "step"), [("single", 0), ("split", 7), ("pipeline", 7)])
def test_new_and_stopped_runs_follow_the_second_release(tmp_path, forked_ranks, name, step):
    if step:
        shutil.copy(SECOND_RUN / "stopped.pt", tmp_path / "last.pt")
    train_small(tmp_path, *SECOND_KEYS, f"parallel={name}")
    ours, theirs = read_checkpoint(tmp_path), read_checkpoint(SECOND_RUN, "unbroken.pt")
    assert read_losses(tmp_path) == pytest.approx(theirs["losses"][step:], abs=1e-9, rel=0)
    for key in ("model", "momentum"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-9)


def gradients(name, seat):
    config = configure(*SMALL, f"parallel={name}", "model.dropout=0")
    assert config.parallel.count_ranks(config.model, 4, "cpu", None) == seat.size
    images = 50 * torch.arange(4 * 3 * 68 * 68).double().sin().view(4, 3, 68, 68)
    with config.parallel.join(seat, CPU) as strategy:
        assert type(strategy) is STRATEGIES[name]
        weights = initial_weights(config.model, CLASSES, 0)
        net = strategy.build(config.model, CLASSES, weights, torch.float64)
        module, labels = strategy.wrap(net), torch.tensor([0, 1, 2, 0])[strategy.logit_rows(4)]
        F.cross_entropy(module(images[strategy.image_rows(4)]), labels, reduction="sum").backward()
        strategy.finish_gradients()
        return strategy.unshard({key: each.grad for key, each in net.named_parameters()})


@pytest.mark.parametrize("name", ["split", "data", "hybrid"])
def test_the_classes_still_divide_the_net(forked_ranks, name):
    found = forked_ranks(partial(gradients, name), 2)
    torch.testing.assert_close(found, gradients("single", Seat()), rtol=1e-9, atol=1e-12)
    assert list(STRATEGIES.values()) == [Single, Split, Data, Hybrid]


def collectives(seat):
    with configure("parallel=data").parallel.join(seat, CPU) as strategy:
        ranks = strategy.ranks
        own = torch.tensor([1.0, 2.0]) * (1 + ranks.rank)
        results = [
            ranks.concatenate(own, 0),
            ranks.sum_and_keep_own(own, 0),
            ranks.sum(own),
            ranks.start_sum(own.clone()).wait(),
            gather(ranks, own, 0),
            add_up(ranks, own),
        ]
        collected = ranks.collect(own, 0)
        return [each.tolist() for each in results], collected, ranks.everyones(ranks.own(5))


def test_the_collectives_keep_their_names(forked_ranks):
    results, collected, shares = forked_ranks(collectives, 2)
    assert results == [[1, 2, 2, 4], [3], [3, 6], [3, 6], [1, 2, 2, 4], [3, 6]]
    assert collected.tolist() == [1, 2, 2, 4] and shares == [slice(0, 2), slice(2, 5)]


class UnitsOnly(Single):
    def __init__(self, ranks):
        super().__init__(ranks)
        self.fc_parts = ranks.size

    @staticmethod
    def check(size, model, batch_size):
        pass

    def before_fc6(self, features):
        if features.requires_grad:
            features.register_hook(self.ranks.sum)
        return features

    def before_fc7(self, units):
        return gather(self.ranks, units, dim=1)

    def after_fc8(self, partial_logits):
        return add_up(self.ranks, partial_logits)


def with_units_only(work, seat):
    STRATEGIES["units"] = UnitsOnly
    return work(seat)


def test_a_subclass_that_a_program_has_added_trains(tmp_path, forked_ranks, monkeypatch):
    monkeypatch.setitem(STRATEGIES, "units", UnitsOnly)
    monkeypatch.setattr(
        "alexnet.training.run.launch",
        lambda work, size, **_: forked_ranks(partial(with_units_only, work), size),
    )
    for name in ("single", "units"):
        keys = "precision=fp64", "train.max_steps=3", f"parallel.name={name}"
        ranks = train_small(tmp_path / name, *keys)["world_size"]
    assert ranks == 2
    assert_same_run(tmp_path / "units", tmp_path / "single", tolerance=1e-9)
