import gc
import json
import shutil
import weakref
from collections import Counter

import pytest
import torch

from alexnet import configure
from alexnet.data.dataset import open_dataset
from alexnet.errors import Diverged, UserError
from alexnet.launch.rendezvous import explained_failures
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.training.trainer import Trainer
from tests.support import SMALL, read_checkpoint, read_losses, train_small


def first_step(device, *overrides):
    config = configure(*overrides)
    dataset = open_dataset(config.data, config.model.image_size)
    trace = trace_alexnet(config.model, len(dataset.classes))
    trainer = Trainer(config, dataset, ParallelContext.alone(trace, torch.device(device)))
    (buffer,) = trainer.loader.buffers(range(1))
    return trainer, buffer, trainer.schedule.rates(0)


def test_a_whole_step_of_the_full_size_net_runs_on_the_meta_device():
    """A tensor left on the CPU, or a value read by the host, would raise here."""
    trainer, buffer, rates = first_step("meta", "data.train_per_class=13", "data.val_per_class=1")
    assert trainer.runner.train_on(buffer, rates).is_meta
    assert all(each.grad.is_meta for each in trainer.net.parameters())


@pytest.mark.parametrize(
    ("overrides", "zero_rates", "learning"),
    [
        ([], ["conv1.weight", "conv1.bias"], "conv2 conv3 conv4 conv5 fc6 fc7 fc8"),
        (["recipe.lower_layers_rate=0"], [], "fc8"),
        (["precision=fp16"], ["conv1.weight", "conv1.bias", "weight", "bias"], ""),
    ],
)
def test_a_frozen_layer_gets_no_gradient(overrides, zero_rates, learning):
    trainer, buffer, rates = first_step("cpu", *SMALL, *overrides)
    trainer.runner.train_on(buffer, rates)
    trainer.runner.train_on(buffer, rates | dict.fromkeys(zero_rates, 0.0))
    named = trainer.net.named_parameters()
    assert {name[:-7] for name, each in named if each.grad is not None and "weight" in name} == set(
        learning.split()
    )


def test_a_frozen_layer_s_gradient_is_not_sent(tmp_path, forked_ranks):
    run = ["recipe=original", "train.epochs=2", "parallel=data"]
    before = train_small(tmp_path, *run, "train.max_steps=3")["bytes_sent_per_step"]
    after = train_small(tmp_path, *run)["bytes_sent_per_step"]
    assert before - after == 4 * 12 * (3 * 11 * 11 + 1)


def test_an_fp16_overflow_skips_the_update_and_halves_the_scale():
    trainer, buffer, rates = first_step("cpu", *SMALL, "precision=fp16")
    before = trainer.net.fc8.bias.clone()
    trainer.runner.step.scaler.scale.fill_(2.0**40)
    trainer.runner.train_on(buffer, rates)
    assert trainer.net.fc8.bias.equal(before)
    assert trainer.runner.step.scaler.state() == (2.0**39, 0)
    trainer.runner.step.scaler.scale.fill_(2.0**8)
    trainer.runner.train_on(buffer, rates)
    assert not trainer.net.fc8.bias.equal(before)


@pytest.mark.parametrize(("precision", "strategy"), [("bf16", "hybrid"), ("fp16", "split")])
def test_mixed_precision_follows_fp32(small_run, tmp_path, forked_ranks, precision, strategy):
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


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_the_compiled_graphs_that_were_checked_are_those_that_train(
    tmp_path, monkeypatch, precision, tolerance
):
    # Tracing is what the code can break. Inductor's C++ would only add a minute of compiling.
    real, calls = torch.compile, Counter()
    torch.compiler.reset()

    def backend(graph, _inputs):
        return lambda *inputs: calls.update([graph]) or graph(*inputs)

    monkeypatch.setattr(
        torch, "compile", lambda f, **k: real(f, backend=backend, fullgraph=True, **k)
    )
    run = ["recipe=original", "train.epochs=1", f"precision={precision}"]  # its end freezes conv1
    routes = train_small(tmp_path / "compiled", *run, "train.compile=true")["routes"]
    assert list(calls.values()) == [1 + 5] * 2  # each stage's check, and all five steps
    assert routes["after_conv1"] == routes["after_conv2"] == "compiled"
    train_small(tmp_path / "plain", *run)
    found, expected = (read_losses(tmp_path / each) for each in ("compiled", "plain"))
    assert found == pytest.approx(expected, abs=tolerance)


def test_a_compiler_that_computes_wrongly_is_dropped_with_a_warning(
    monkeypatch, tmp_path, small_run
):
    monkeypatch.setattr(torch, "compile", lambda f, **_: lambda x: 1.1 * f(x))
    routes = train_small(tmp_path, "train.compile=true", "train.max_steps=3")["routes"]
    assert routes == {"step": "eager"}
    assert "differs from the plain layers" in (tmp_path / "train.log").read_text()
    assert read_losses(tmp_path) == read_losses(small_run)[:3]


def test_a_finished_run_s_weights_are_freed_without_the_garbage_collector(tmp_path, monkeypatch):
    weights, fit = [], Trainer.fit

    def noting(self, *given):
        weights.append(weakref.ref(self.net.fc6.weight))
        return fit(self, *given)

    train_small(tmp_path / "first", "train.max_steps=1")  # its imports leave cycles of their own
    monkeypatch.setattr(Trainer, "fit", noting)
    gc.disable()
    try:
        train_small(tmp_path / "second", "train.max_steps=2")
        assert weights[0]() is None
    finally:
        gc.enable()
