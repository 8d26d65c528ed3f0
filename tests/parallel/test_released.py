"""A program with a loop of its own, written against the first release's strategies."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from alexnet.parallel.crossing import add_up, gather
from alexnet.parallel.data import Data
from alexnet.parallel.hybrid import Hybrid
from alexnet.parallel.seat import Seat
from alexnet.parallel.single import Single
from alexnet.parallel.split import Split

from alexnet.model.initialisation import initial_weights
from alexnet.parallel.config import STRATEGIES
from alexnet.parallel.ranks import Ranks
from tests.support import SMALL, configure

CPU, CLASSES = torch.device("cpu"), list("abc")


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


def test_a_subclass_s_exchange_is_still_called():
    class Silenced(Single):
        def after_fc8(self, partial_logits):
            return 0 * partial_logits

    model = configure(*SMALL).model
    weights = initial_weights(model, CLASSES, 0)
    net = Silenced(Ranks(CPU)).build(model, CLASSES, weights, torch.float32)
    assert not net(torch.ones(1, 3, 68, 68)).any()
