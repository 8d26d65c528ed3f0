"""Callbacks run in the user's process, and see the net that trains."""

import copy
import os
import signal
import traceback

import psutil
import pytest
import torch
from torch.nn.utils import prune

import alexnet
from tests.support import read_checkpoint, read_losses, read_steps, train_small
from tests.training.own import run, small_net


class Recorder(alexnet.Callback):
    def __init__(self, last_epoch=None):
        self.steps, self.epochs, self.last_epoch = [], [], last_epoch

    def on_step_end(self, record):
        self.steps.append({**record, "process": os.getpid()})

    def on_epoch_end(self, record):
        self.epochs.append(record["epoch"])
        return record["epoch"] == self.last_epoch


class AtEpochEnd(alexnet.Callback):
    def __init__(self, work):
        self.work = work

    def on_epoch_end(self, record):
        self.work()


def test_a_callback_runs_here_once_per_step_and_can_stop_the_run(small_run, tmp_path):
    stopper, follower, later = Recorder(last_epoch=2), Recorder(), Recorder()
    metrics = train_small(tmp_path, "parallel=split", callbacks=[stopper, follower])
    assert metrics["steps"] == read_checkpoint(tmp_path)["step"] == 10
    assert stopper.steps == [{**each, "process": os.getpid()} for each in read_steps(tmp_path)]
    assert stopper.epochs == follower.epochs == [1, 2]

    train_small(tmp_path, callbacks=[later])
    assert [each["step"] for each in later.steps] == list(range(11, 26))
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run), abs=1e-3)


@pytest.mark.parametrize("strategy", ["single", "split"])
def test_the_net_holds_the_current_weights_at_each_epoch_s_end(tmp_path, strategy):
    net, copies = small_net(), []
    keep = AtEpochEnd(lambda: copies.append(copy.deepcopy(net)))
    run(tmp_path, f"parallel={strategy}", "train.keep_epochs=[1]", model=net, callbacks=[keep])
    expected = read_checkpoint(tmp_path, "epoch-1.pt")["model"]
    torch.testing.assert_close([each.state_dict() for each in copies], [expected], rtol=0, atol=0)


def test_what_a_callback_does_to_the_net_is_trained_on_and_saved(tmp_path):
    net = small_net()
    net[0].requires_grad_(False)

    def prune_and_unfreeze():
        prune.l1_unstructured(net[6], "weight", 0.5)
        net[0].requires_grad_(True)

    run(tmp_path / "7", model=net, callbacks=[AtEpochEnd(prune_and_unfreeze)])
    assert (net[6].weight == 0).sum() == 600 and not net[0].bias.equal(small_net()[0].bias)

    zero = AtEpochEnd(lambda: net[8].bias.data.zero_())
    run(tmp_path / "5", "train.max_steps=5", model=(net := small_net()), callbacks=[zero])
    assert not net[8].bias.any() and not read_checkpoint(tmp_path / "5")["model"]["8.bias"].any()


@pytest.mark.parametrize("changed", ["net's weights", pytest.param("loss", marks=pytest.mark.slow)])
def test_ranks_would_miss_that_so_their_run_stops(tmp_path, changed):
    net, loss = small_net(), torch.nn.CrossEntropyLoss()
    changes = {
        "net's weights": lambda: net[8].bias.data.zero_(),
        "loss": lambda: setattr(loss, "label_smoothing", 0.2),
    }
    with pytest.raises(alexnet.UserError, match=f"(?s)has changed the {changed}.*parallel=single"):
        run(
            tmp_path,
            "parallel=data",
            model=net,
            loss=loss,
            callbacks=[AtEpochEnd(changes[changed])],
        )
    assert read_checkpoint(tmp_path)["step"] == 5


class CtrlC(alexnet.Callback):
    def on_step_end(self, record):
        if record["step"] == 2:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("strategy", ["single", pytest.param("data", marks=pytest.mark.slow)])
def test_ctrl_c_saves_and_leaves_the_latest_weights_in_the_net(tmp_path, strategy):
    net, keys = small_net(), [f"parallel={strategy}", "train.max_steps=null", "train.epochs=200"]
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, *keys, model=net, callbacks=[CtrlC()])
    saved = read_checkpoint(tmp_path)
    assert 2 <= saved["step"] == len(read_steps(tmp_path)) < 1000
    torch.testing.assert_close(dict(net.state_dict()), saved["model"], rtol=0, atol=0)


class Failing(alexnet.Callback):
    def on_epoch_end(self, record):
        raise KeyError("the user's mistake")


def failing_transform(images, step):
    return images if step != 3 else open("no such file of the user's")  # noqa: PTH123


@pytest.mark.parametrize(
    ("own", "line"),
    [
        ({"callbacks": [Failing()]}, 'raise KeyError("the user\'s mistake")'),
        pytest.param(
            {"transform": failing_transform}, "in failing_transform", marks=pytest.mark.slow
        ),
        ({"loss": lambda logits, labels: logits.nope}, "logits.nope"),
    ],
)
def test_an_error_in_the_users_code_shows_its_line_and_leaves_no_process(tmp_path, own, line):
    before = psutil.Process().children()
    with pytest.raises((KeyError, OSError, RuntimeError, AttributeError)) as caught:
        run(tmp_path, "parallel=split", **own)
    assert line in "".join(traceback.format_exception(caught.value))
    assert psutil.Process().children() == before
    if caught.type is KeyError:
        assert read_checkpoint(tmp_path)["step"] == 5


class Misnamed(alexnet.Callback):
    def on_train_batch_end(self, record):
        pass


@pytest.mark.parametrize(
    ("callbacks", "cause"),
    [(Recorder(), "a list of instances"), ([Misnamed()], "never call Misnamed.on_train_batch_end")],
)
def test_a_mistake_is_named(tmp_path, callbacks, cause):
    with pytest.raises(alexnet.UserError, match=cause):
        run(tmp_path, callbacks=callbacks)
