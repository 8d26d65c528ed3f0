"""Cores of a rank's own, and links of other rates. No test here judges a speed."""

import json
import os
import sys
from unittest.mock import Mock

import pytest
import torch

from alexnet import Callback, configure
from alexnet.errors import UserError
from alexnet.jobs.ranks import rank_for
from alexnet.launch.processes import launch
from alexnet.model.precision import Precision
from alexnet.reports.strategies import comparison
from alexnet.system.machine import usable_cores
from tests.support import SMALL, read_losses, train_small


def everyones_cores(info):
    with rank_for(configure(*SMALL), info) as join_group:
        return join_group().all_gather_object((os.sched_getaffinity(0), torch.get_num_threads()))


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs 2 cores to pin")
def test_each_rank_gets_a_core_of_its_own():
    (first, threads), (second, _) = launch(everyones_cores, 2, cores_per_rank=1)
    assert (len(first), len(second), len(first | second), threads) == (1, 1, 2, 1)


def test_too_few_cores_are_refused_by_train_and_shared_by_compare(tmp_path, caplog):
    many = f"parallel.cores_per_rank={usable_cores()}"
    with pytest.raises(UserError, match="cores_per_rank=null"):
        train_small(tmp_path / "run", "parallel=data", many)
    assert not (tmp_path / "run").exists()
    assert comparison._cores_for_all(configure(*SMALL, many), most_ranks=1) == usable_cores()
    assert comparison._cores_for_all(configure(*SMALL, many), most_ranks=2) is None
    assert "too few" in caplog.text


@pytest.mark.parametrize(
    ("strategy", "kinds"),
    [
        ("data", {"weight gradients"}),
        ("split", {"activations", "activation gradients"}),
        ("pipeline", {"activations", "activation gradients"}),
    ],
)
def test_a_slow_link_holds_every_send_and_changes_no_loss(tmp_path, forked_ranks, strategy, kinds):
    # fc7's gradient is large enough to be sent in the background.
    keys = ["model.widths.fc6=512", "model.widths.fc7=512", "train.max_steps=8"]
    train_small(tmp_path / "free", *keys, f"parallel={strategy}")
    gbits = 0.2 if strategy == "data" else 0.02
    metrics = train_small(tmp_path, *keys, f"parallel={strategy}", f"parallel.link={gbits}")
    assert read_losses(tmp_path) == read_losses(tmp_path / "free")

    # Only lower bounds, which no busy machine can break.
    least_ms = 8 * metrics["bytes_sent_per_step"] / gbits / 1e6
    assert min(sum(metrics["step_ms"].values()), metrics["sending_ms"]) > 0.999 * least_ms
    first, second = metrics["timeline"]
    assert sum(each["bytes"] for each in first["sending"]) == metrics["bytes_sent_per_step"]
    assert {each["what"] for each in first["sending"] + second["sending"]} == kinds


def test_the_timeline_follows_the_layers_up_and_down(small_run):
    (timeline,) = json.loads((small_run / "metrics.json").read_text())["timeline"]
    layers = ["conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7", "fc8"]
    named = [(each["phase"], each["layer"]) for each in timeline["computing"] if each["layer"]]
    assert named == [("forward", n) for n in layers] + [("backward", n) for n in layers[::-1]]
    assert not timeline["sending"]


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="needs Linux's scheduler")
@pytest.mark.parametrize("is_allowed", [True, False])
def test_a_rank_on_a_cpu_has_the_batch_policy_while_it_trains(tmp_path, monkeypatch, is_allowed):
    before, seen = os.sched_getscheduler(0), set()
    if not is_allowed:
        monkeypatch.setattr(os, "sched_setscheduler", Mock(side_effect=PermissionError))

    class Watch(Callback):
        def on_step_end(self, record):
            seen.add(os.sched_getscheduler(0))

    train_small(tmp_path, "train.max_steps=1", callbacks=[Watch()])
    assert seen == {os.SCHED_BATCH if is_allowed else before} and os.sched_getscheduler(0) == before


@pytest.mark.parametrize(("card", "name"), [((6, 1), "fp32"), ((7, 5), "fp16"), ((9, 0), "bf16")])
def test_auto_is_the_quickest_precision_of_a_card(monkeypatch, card, name):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    assert Precision.choose("auto", torch.device("cuda")).name == name
