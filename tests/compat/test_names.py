"""Programs that use the names of earlier releases."""

import pickle
import subprocess
import sys
from pkgutil import resolve_name

import pytest
import torch
from alexnet.model.exchange import Exchange
from alexnet.parallel.data import Data
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.seat import Seat
from alexnet.training.feed import dropout_mask, feed
from alexnet.training.learner import Learner
from alexnet.training.loop import Loop
from alexnet.training.state import RunState

import alexnet
from alexnet.compat.names import ALIASES
from alexnet.data.dataset import open_dataset
from alexnet.devices import Precision
from alexnet.kernels import winograd
from alexnet.model.initialisation import initial_weights
from alexnet.signals import StopRequest
from alexnet.training.folder import RunFolder
from alexnet.training.schedule import Schedule
from tests.support import SMALL, assert_same_run, read_losses

CPU = torch.device("cpu")
IMPORT_THE_COMMANDS = """
import importlib, pkgutil, sys, alexnet
for each in pkgutil.iter_modules(alexnet.__path__):
    importlib.import_module(f"alexnet.{each.name}")
print(*sys.modules)
"""


def test_every_alias_resolves():
    assert all(resolve_name(old) is not None for old in ALIASES)


def test_no_command_imports_an_alias():
    loaded = subprocess.check_output([sys.executable, "-c", IMPORT_THE_COMMANDS], text=True).split()
    assert "alexnet.train" in loaded and not ALIASES.keys() & loaded
    assert [each for each in loaded if "alexnet.compat." in each] == ["alexnet.compat.names"]


def test_a_moved_module_can_be_reached_changed_and_unpickled(monkeypatch):
    monkeypatch.setattr(alexnet.model.winograd, "LEAST_TILES", 7)
    assert winograd.LEAST_TILES == 7
    assert pickle.loads(b"calexnet.parallel.ranks\nRanks\n.") is Ranks
    names = {}
    exec("from alexnet.parallel.seat import *", names)
    assert names["Seat"] is Seat and "first_host" in names


def test_the_net_still_takes_an_exchange():
    class Doubling(Exchange):
        def after_fc8(self, partial_logits):
            return 2 * partial_logits

    plain, images = alexnet.build("tiny", 3).eval(), torch.randn(2, 3, 99, 99)
    net = alexnet.AlexNet.from_weights(plain.config, "abc", plain.state_dict(), Doubling()).eval()
    torch.testing.assert_close(net(images), 2 * plain(images))
    assert isinstance(net.exchange, Doubling) and type(plain.exchange) is Exchange


def test_the_released_loop_gives_the_same_run_through_its_own_methods(small_run, tmp_path):
    class Counting(Loop):
        steps = 0

        def record(self, partial_losses):
            self.steps += len(partial_losses)
            return super().record(partial_losses)

    config = alexnet.configure(*SMALL)
    state = RunState(config, open_dataset(config.data, config.model.image_size), Ranks(CPU))
    loop = Counting(state, RunFolder(tmp_path), StopRequest())
    assert loop.run() == state.latest_score and loop.steps == state.step == 25
    assert_same_run(tmp_path, small_run, tolerance=0)


def released_steps(seat):
    config = alexnet.configure(*SMALL, "parallel=data")
    data, precision = open_dataset(config.data, config.model.image_size), Precision("fp32", CPU)
    schedule, losses = Schedule.plan(config.recipe, 5, 5, 16), []
    with config.parallel.join(seat, CPU) as strategy:
        assert type(strategy) is Data
        weights = initial_weights(config.model, data.classes, 0)
        learner = Learner(config, data.classes, weights, strategy, precision)
        batches = feed(config, data.train, data.statistics, schedule, strategy, precision, range(3))
        for step, batch in enumerate(batches):
            expected = dropout_mask(config, "fc7", step, strategy.logit_rows(16), strategy)
            assert batch.keep[1].equal(expected)
            losses.append(strategy.over_batch(learner.step(batch, schedule.rates(step))).item())
    return losses


def test_a_loop_of_one_s_own_from_the_released_parts(small_run, forked_ranks):
    assert forked_ranks(released_steps, 2) == pytest.approx(read_losses(small_run)[:3], abs=1e-4)
