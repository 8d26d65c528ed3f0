"""Which ranks a run gets, or why it gets none, without starting any."""

from types import SimpleNamespace

import pytest
import torch

from alexnet import configure
from alexnet.errors import UserError
from alexnet.jobs.ranks import plan_run
from alexnet.launch.environment import RankInfo
from alexnet.parallel.costs import step_costs
from alexnet.parallel.strategy import PIPELINE, STRATEGIES, Division, Strategy
from tests.support import train_small


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count, gigabytes=40):
        card = SimpleNamespace(multi_processor_count=108, total_memory=gigabytes * 1e9)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))

    return pretend


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("parallel=split model=half", "has one column"),
        ("parallel=split model.lrn_across_columns=true", "normalises across its columns"),
        (
            "parallel=split parallel.world_size=3",
            r"(?s)of 2 ranks, not 3.*size=2, 4, 6 or 8.*=data",
        ),
        ("parallel=hybrid parallel.world_size=3", "(?s)cannot divide.*size=2, 4 or 8"),
        ("parallel=data parallel.world_size=17", "without an image"),
        ("parallel.world_size=2", "2 ranks can run parallel=split, data, hybrid or pipeline"),
        ("parallel=pipeline parallel.world_size=6", "(?s)batch_size=16 into 3.*split or data"),
        ("parallel=pipeline parallel.micro_batches=3", "Use 1, 2, 4, 8 or 16"),
        ("parallel=pipeline parallel.micro_batches=0", "micro_batches=0 is refused"),
        ("parallel=pipeline parallel.cut=fc8", "not one of: conv1"),
        ("parallel=pipeline parallel.cut=conv6", "conv5, fc6, fc7"),
        ("parallel=auto parallel.world_size=37", "No strategy can divide"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work_with_what_can(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train_small(tmp_path / "run", *overrides.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "description",
    [
        {"mesh": {"a": 2}},
        {"mesh": {"a": "rest", "b": "rest"}, "depth": ["a", "b"]},
        {"mesh": {"a": 0}, "depth": ["a"]},
        {"mesh": {"a": 2}, "conv": Division(["a"], ["a"]), "fc": Division(["a"])},
    ],
)
def test_a_description_that_makes_no_sense_is_refused(description):
    with pytest.raises(UserError, match="In mine, "):
        Strategy("mine", **description)


@pytest.mark.parametrize(
    ("name", "ranks"), [("single", 1), ("split", 2), ("data", 8), ("hybrid", 8), ("pipeline", 2)]
)
def test_the_usual_number_of_ranks(gpus, name, ranks):
    gpus(8)
    assert plan_run(configure(f"parallel={name}")).size == ranks


def test_more_ranks_than_gpus_are_refused(gpus):
    gpus(2)
    with pytest.raises(UserError, match="needs 4 GPUs here, but PyTorch sees 2"):
        plan_run(configure("parallel=split", "parallel.world_size=4"))


def test_the_default_cut_leaves_the_stages_least_idle():
    model = configure().model
    cuts = ["conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7"]
    idle = {cut: step_costs(PIPELINE, 2, model, cut=cut).idle_share for cut in cuts}
    chosen = step_costs(PIPELINE, 2, model)
    assert "cut after conv2" in chosen.description and chosen.idle_share == min(idle.values())
    assert step_costs(PIPELINE, 2, model, micro_batches=1).idle_share == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "megabytes", "copies"),
    [("split", 29, 1), ("data", 244, 2), ("hybrid", 17, 1.04), ("pipeline", 22, 1)],
)
def test_what_two_ranks_of_the_full_size_net_hold_and_send(name, megabytes, copies):
    ranks = step_costs(STRATEGIES[name], 2, configure().model).ranks
    assert [round(each.bytes_sent / 1e6) for each in ranks] == [megabytes] * 2
    held = sum(sum(each.parameters.values()) for each in ranks)
    assert held / 60_965_224 == pytest.approx(copies, abs=0.002)


@pytest.mark.parametrize(
    ("count", "gigabytes", "keys", "chosen", "reason"),
    [
        (0, 0, [], "single", "one device"),
        (1, 40, [], "single", "one device"),
        (1, 0.5, [], "single", "nothing is likely to fit"),
        (8, 40, ["train.batch_size=1024"], "hybrid on 8", "the quickest"),
        (8, 40, ["train.batch_size=32"], "single", "would gain little"),
        (8, 40, ["model=tiny"], "single", "would gain little"),
        (2, 0.8, ["train.batch_size=32"], "split on 1 replica", "which single on 1 rank would not"),
        (3, 40, ["train.batch_size=4097"], "data on 3", "the quickest"),
    ],
)
def test_auto_minds_the_devices_their_memory_the_batch_and_the_model(
    gpus, count, gigabytes, keys, chosen, reason
):
    gpus(count, gigabytes)
    plan = plan_run(configure("parallel=auto", *keys))
    assert str(plan).startswith(chosen) and reason in plan.reason


def test_auto_takes_the_ranks_that_a_launcher_gives_it(gpus):
    gpus(1)  # as srun's --gpus-per-task leaves it
    assert plan_run(configure("parallel=auto"), RankInfo(rank=5, size=8)).size == 8


@pytest.mark.usefixtures("forked_ranks")
@pytest.mark.parametrize("ranks", ["null", 2])
def test_auto_trains_and_says_why(tmp_path, ranks, caplog):
    caplog.set_level("INFO", "alexnet")
    keys = "parallel=auto", f"parallel.world_size={ranks}", "train.max_steps=2"
    metrics = train_small(tmp_path, *keys)
    assert metrics["world_size"] == (1 if ranks == "null" else ranks)
    assert f"parallel=auto chose {metrics['grid']}: " in (tmp_path / "train.log").read_text()
