"""A user's own data, loss, optimizer, transform and callbacks, under every strategy."""

import logging
import os
import random
import traceback
from functools import partial

import numpy as np
import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import alexnet
from alexnet.errors import UserError
from tests.simulated_graph import simulated_graphs
from tests.support import (
    OWN_NET,
    assert_same_run,
    read_checkpoint,
    read_losses,
    read_steps,
    train_small,
)

pytestmark = pytest.mark.usefixtures("forked_ranks")


def small_net():
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, stride=2), nn.Tanh(), nn.Conv2d(4, 6, 3, groups=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(6 * 5 * 5, 8), nn.ReLU(), nn.Linear(8, 10)),
    )
    net[0].weight.data /= 50
    return net.double()


def focal_loss(logits, labels):
    losses = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


def adamw(parameters):
    slow = {"params": [p for p in parameters if p.dim() == 1], "lr": 0.001, "weight_decay": 0}
    return torch.optim.AdamW([{"params": [p for p in parameters if p.dim() > 1]}, slow], lr=0.01)


def fade(images, step):
    return images.flip(2) / (1 + step)


def jitter(images, step):
    """It draws from all three global generators, and mixes the images of a batch."""
    noise = torch.randn(images.shape, dtype=images.dtype) * random.random() * np.random.rand()
    return images + 20 * noise + 0.1 * images.roll(1, 0)


def run(folder, *keys, **own):
    return train_small(folder, *OWN_NET, *keys, **{"model": small_net(), **own})


@pytest.mark.parametrize("strategy", ["single", "split", "data"])
def test_a_run_with_its_own_parts_follows_a_plain_loop(tmp_path, strategy):
    draws = torch.Generator().manual_seed(1)
    pixels = torch.randint(256, (15, 3, 16, 16), dtype=torch.uint8, generator=draws)
    labels = torch.arange(15) % 3
    net, expected = small_net(), []
    optimizer = adamw(list(net.parameters()))
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [6])
    images = pixels.double() - pixels.double().mean(0)
    for step in range(1, 9):
        optimizer.zero_grad()
        loss = focal_loss(net(fade(images, step)), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        expected.append(loss.item())

    # A batch is the whole data set, so its order is of no account. Two ranks get 8 and 7 rows.
    keys = ["recipe=short", "train.epochs=8", "train.batch_size=15", "precision=fp64", "device=cpu"]
    keys += ["recipe.crops=false", "recipe.mirrors=false", "recipe.colour_noise=0"]
    keys += ["model.image_size=16", "model.crop_size=16", f"parallel={strategy}"]
    data, trained = torch.utils.data.TensorDataset(pixels, labels), small_net()
    metrics = alexnet.fit(
        alexnet.configure(*keys, f"run_dir={tmp_path}"),
        **{"model": trained, "data": (data, data), "loss": focal_loss},
        **{"optimizer": adamw, "transform": fade},
    )
    assert read_losses(tmp_path) == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(trained.state_dict(), net.state_dict(), rtol=0, atol=1e-5)
    assert [each["lr"] for each in read_steps(tmp_path)] == [0.01] * 6 + [0.001] * 2
    validation_loss = F.cross_entropy(net(fade(images, 8)), labels).item()
    assert metrics["history"][-1]["loss"] == pytest.approx(validation_loss, abs=1e-5)


@pytest.mark.parametrize(("first", "second"), [("split", "hybrid"), ("pipeline", "data")])
def test_adamw_resumes_under_another_strategy(tmp_path, first, second):
    own = partial(run, loss=focal_loss, optimizer=adamw, transform=fade)
    own(tmp_path / "unbroken")
    own(tmp_path / "resumed", f"parallel={first}", "train.max_steps=3")
    own(tmp_path / "resumed", f"parallel={second}")
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken", tolerance=1e-9)
    assert read_checkpoint(tmp_path / "resumed")["optimizer"]["0.weight"]["state"]["step"] == 7


@pytest.mark.parametrize("strategy", ["split", "hybrid", "pipeline"])
def test_a_random_transform_draws_the_same_under_every_strategy(tmp_path, strategy):
    before = random.getstate(), np.random.get_state()[1].tolist()
    run(tmp_path / "single", transform=jitter)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    run(tmp_path / "divided", f"parallel={strategy}", transform=jitter)
    expected = read_losses(tmp_path / "single")
    assert read_losses(tmp_path / "divided") == pytest.approx(expected, abs=1e-9)


class Counting(torch.optim.SGD):
    """It keeps a running value among its options, as optimizers without a learning rate do."""

    def step(self):
        for group in self.param_groups:
            group["weight_decay"] += 0.1
        super().step()


def test_running_values_among_the_options_survive_two_resumes(tmp_path):
    own = partial(run, optimizer=partial(Counting, lr=0.01, momentum=0.5))
    own(tmp_path / "unbroken")
    for steps in (2, 4, 7):
        own(tmp_path / "resumed", f"train.max_steps={steps}")
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken", tolerance=0)


@pytest.mark.parametrize("fused", [False, True])
def test_fp16_unscales_the_gradients_for_any_optimizer(tmp_path, fused):
    for precision in ("fp32", "fp16"):
        optimizer = partial(torch.optim.SGD, lr=0.1, fused=fused)
        run(tmp_path / precision, f"precision={precision}", optimizer=optimizer)
    assert read_losses(tmp_path / "fp16") == pytest.approx(read_losses(tmp_path / "fp32"), abs=0.01)


class Recorder(alexnet.Callback):
    def __init__(self, last_epoch=None):
        self.steps, self.epochs, self.last_epoch = [], [], last_epoch

    def on_step_end(self, record):
        self.steps.append({**record, "process": os.getpid()})

    def on_epoch_end(self, record):
        self.epochs.append(record["epoch"])
        return record["epoch"] == self.last_epoch


def test_a_callback_runs_here_once_per_step_and_can_stop_the_run(small_run, tmp_path):
    stopper, follower, later = Recorder(last_epoch=2), Recorder(), Recorder()
    metrics = train_small(tmp_path, "parallel=split", callbacks=[stopper, follower])
    assert metrics["steps"] == read_checkpoint(tmp_path)["step"] == 10
    assert stopper.steps == [{**each, "process": os.getpid()} for each in read_steps(tmp_path)]
    assert stopper.epochs == follower.epochs == [1, 2]

    train_small(tmp_path, callbacks=[later])
    assert [each["step"] for each in later.steps] == list(range(11, 26))
    assert read_losses(tmp_path) == pytest.approx(read_losses(small_run), abs=1e-3)


class Failing(alexnet.Callback):
    def on_epoch_end(self, record):
        raise KeyError("the user's mistake")


def failing_transform(images, step):
    return images if step < 3 else open("no such file of the user's")  # noqa: PTH123


@pytest.mark.parametrize(
    ("own", "line"),
    [
        ({"callbacks": [Failing()]}, 'raise KeyError("the user\'s mistake")'),
        ({"callbacks": [Recorder()], "transform": failing_transform}, "in failing_transform"),
        ({"callbacks": [Recorder()], "loss": lambda logits, labels: logits.nope}, "logits.nope"),
    ],
)
def test_an_error_in_the_users_code_shows_its_line_and_leaves_no_process(tmp_path, own, line):
    before = psutil.Process().children()
    with pytest.raises((KeyError, OSError, RuntimeError, AttributeError)) as caught:
        run(tmp_path, "parallel=split", **own)
    assert line in "".join(traceback.format_exception(caught.value))
    assert psutil.Process().children() == before
    if caught.type is KeyError:  # the save that was under way is complete
        assert read_checkpoint(tmp_path)["step"] == 5


def hooked_net():
    net = small_net()
    net[1].register_forward_hook(lambda _layer, _inputs, output: output * 2)
    return net


@pytest.mark.parametrize(
    ("own", "word"),
    [
        ({"loss": focal_loss}, "loss"),
        ({"transform": fade}, "transform"),
        ({"optimizer": adamw}, "optimizer"),
        ({"model": hooked_net()}, "net's hooks"),
    ],
)
def test_the_users_code_is_never_baked_into_a_graph(tmp_path, caplog, own, word):
    with simulated_graphs(), caplog.at_level(logging.INFO, "alexnet"):
        assert run(tmp_path, "precision=fp32", **own)["routes"]["step"] == "eager"
    assert f"a CUDA graph would skip your {word}" in caplog.text


def test_a_loss_with_class_weights_warns_where_the_batch_is_divided(tmp_path, caplog):
    weighted = nn.CrossEntropyLoss(weight=torch.arange(1.0, 11.0))
    run(tmp_path / "split", "parallel=split", loss=weighted)
    run(tmp_path / "plain", "parallel=data", loss=nn.CrossEntropyLoss())
    assert "not a plain mean" not in caplog.text
    run(tmp_path / "data", "parallel=data", loss=weighted)
    assert "not a plain mean" in caplog.text


class Misnamed(alexnet.Callback):
    def on_train_batch_end(self, record):
        pass


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"loss": nn.CrossEntropyLoss}, "loss must be a function"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "a tensor with one number"),
        ({"optimizer": torch.optim.SGD(small_net().parameters())}, "must be a function"),
        ({"optimizer": lambda _: torch.optim.SGD(small_net().parameters())}, "that it is given"),
        ({"optimizer": lambda _: None}, "must return a torch.optim.Optimizer"),
        ({"optimizer": torch.optim.Adafactor}, "updates each tensor as a whole"),
        ({"transform": lambda images, step: images[..., 1:]}, "of the shape that it was given"),
        ({"callbacks": Recorder()}, "a list of instances"),
        ({"callbacks": [Misnamed()]}, "never call Misnamed.on_train_batch_end"),
        ({"data": [(torch.zeros(3, 16, 16), 0)] * 3}, "a pair of data sets"),
    ],
)
def test_a_mistake_is_named(tmp_path, own, cause):
    with pytest.raises(UserError, match=cause):
        run(tmp_path, "parallel=split", **own)


def test_other_parts_do_not_resume_the_run(tmp_path):
    run(tmp_path, "train.max_steps=1", loss=focal_loss, optimizer=adamw)
    with pytest.raises(UserError, match="the loss: was your own, now built-in"):
        run(tmp_path, optimizer=adamw)
    with pytest.raises(UserError, match=r"the optimizer: was AdamW .*, now Adam "):
        run(tmp_path, loss=focal_loss, optimizer=torch.optim.Adam)


class Recomputed(nn.Module):
    def __init__(self, recomputes, shape=(-1, 8)):
        super().__init__()
        self.lower, self.upper, self.dropout = small_net()[:6], nn.Linear(8, 10), nn.Dropout()
        self.recomputes, self.shape = recomputes, shape

    def head(self, x):
        return self.upper(self.dropout(x.view(self.shape)).view(-1, 8))

    def forward(self, images):
        x = self.lower(images)
        return checkpoint(self.head, x, use_reentrant=False) if self.recomputes else self.head(x)


def test_an_activation_checkpoint_applies_the_same_dropout_mask_again(tmp_path):
    for recomputes in (False, True):
        run(tmp_path / str(recomputes), model=Recomputed(recomputes))
    assert_same_run(tmp_path / "True", tmp_path / "False", tolerance=0)


def test_dropout_on_rows_that_are_not_images_repeats_after_a_resume(tmp_path):
    for name, steps in (("unbroken", 7), ("resumed", 3), ("resumed", 7)):
        run(tmp_path / name, f"train.max_steps={steps}", model=Recomputed(False, (-1, 4)))
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken", tolerance=0)
