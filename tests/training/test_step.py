import json
import shutil

import pytest
import torch

from alexnet.data.dataset import open_dataset
from alexnet.errors import Diverged, UserError
from alexnet.parallel.failures import explained_failures
from alexnet.parallel.ranks import Ranks
from alexnet.training.feed import feed
from alexnet.training.state import RunState
from tests.support import SMALL, configure, read_checkpoint, read_losses, train_small


def first_step(device, *overrides):
    config = configure(*overrides)
    dataset = open_dataset(config.data, config.model.image_size)
    state = RunState(config, dataset, Ranks(torch.device(device)))
    precision, schedule = state.learner.precision, state.schedule
    arguments = config, dataset.train, dataset.statistics, schedule, state.strategy, precision
    (batch,) = feed(*arguments, range(1))
    return state.learner, batch, schedule.rates(0)


def test_a_whole_step_of_the_full_size_net_runs_on_the_meta_device():
    """A tensor left on the CPU, or a value read by the host, would raise here."""
    learner, batch, rates = first_step("meta", "data.train_per_class=13", "data.val_per_class=1")
    assert learner.step(batch, rates).is_meta
    assert all(each.grad.is_meta for each in learner.net.parameters())


def test_an_fp16_overflow_skips_the_update_and_halves_the_scale():
    learner, batch, rates = first_step("cpu", *SMALL, "precision=fp16")
    before = learner.net.fc8.bias.clone()
    learner.scaler.scale.fill_(2.0**40)
    learner.step(batch, rates)
    assert learner.net.fc8.bias.equal(before)
    assert learner.scaler.state() == (2.0**39, 0)
    learner.scaler.scale.fill_(2.0**8)
    learner.step(batch, rates)
    assert not learner.net.fc8.bias.equal(before)


@pytest.mark.parametrize(("precision", "strategy"), [("bf16", "hybrid"), ("fp16", "split")])
def test_mixed_precision_follows_fp32(small_run, tmp_path, precision, strategy):
    train_small(tmp_path, f"precision={precision}", f"parallel={strategy}", "train.max_steps=5")
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run)[:5], rel=0.03)
    assert read_losses(tmp_path) != read_losses(small_run)[:5]


def test_a_diverging_run_stops_with_advice_and_spares_its_checkpoint(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    saved = read_checkpoint(run)
    saved["momentum"]["fc7.weight"].fill_(float("inf"))
    torch.save(saved, run / "last.pt")
    before = (run / "last.pt").read_bytes()
    for extra in ([], ["train.checkpoint_minutes=0"]):  # found by the loss, and by the weights
        with pytest.raises(Diverged, match=r"lower recipe\.lr"):
            train_small(run, "train.epochs=6", *extra)
        assert (run / "last.pt").read_bytes() == before


def test_the_tiny_net_learns_the_synthetic_data(tmp_path, run_command):
    output = run_command("train", "experiment=tiny", "run_dir=run").stdout
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert min(epoch["top1_error"] for epoch in metrics["history"]) < 30  # chance is 90
    assert "synthetic" in output and "synthetic" in metrics["data"]


def test_a_profile_is_written_on_request(tmp_path):
    train_small(tmp_path, "train.profile=true", "train.max_steps=4")
    events = json.loads((tmp_path / "trace-rank0.json").read_text())["traceEvents"]
    assert any(event.get("name") == "aten::convolution_backward" for event in events)


def test_running_out_of_memory_ends_in_advice():
    with pytest.raises(UserError, match=r"Lower train\.batch_size"), explained_failures():
        torch.empty(2**60, dtype=torch.uint8)


def test_the_compiled_stages_are_whole_graphs_that_train_alike(small_run, tmp_path, monkeypatch):
    # Tracing is what the code can break. Inductor's C++ would only add a minute of compiling.
    real, graphs = torch.compile, []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **k: real(f, backend=backend, fullgraph=True, **k)
    )
    routes = train_small(tmp_path, "train.compile=true", "train.max_steps=6")["routes"]
    assert len(graphs) == 2  # what was checked is what runs
    assert routes["after_conv1"] == routes["after_conv2"] == "compiled"
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run)[:6], abs=1e-4)


def test_a_compiler_that_computes_wrongly_is_dropped_with_a_warning(
    monkeypatch, tmp_path, small_run
):
    monkeypatch.setattr(torch, "compile", lambda f, **_: lambda x: 1.1 * f(x))
    routes = train_small(tmp_path, "train.compile=true", "train.max_steps=3")["routes"]
    assert routes == {"step": "eager"}
    assert "differs from the plain layers" in (tmp_path / "train.log").read_text()
    assert read_losses(tmp_path) == read_losses(small_run)[:3]
