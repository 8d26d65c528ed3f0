"""A user's own net, loss, optimizer, augmentation and transform: resuming, and what is refused."""

import importlib
import logging
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchvision.transforms import v2

import alexnet
from alexnet.custom.fingerprints import differing_parts
from alexnet.errors import UserError
from tests.simulated_graph import simulated_graphs
from tests.support import SMALL, assert_same_run, read_checkpoint, read_losses, train_small
from tests.training.own import adamw, fade, focal_loss, penalised, run, small_net

pytestmark = pytest.mark.usefixtures("forked_ranks")


@pytest.mark.parametrize(("first", "second"), [("split", "hybrid"), ("pipeline", "data")])
def test_own_parts_resume_under_another_strategy(tmp_path, first, second):
    before = random.getstate(), np.random.get_state()[1].tolist()
    own = partial(run, loss=focal_loss, optimizer=adamw, transform=fade, augment=v2.RandAugment())
    own(tmp_path / "unbroken")
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before
    own(tmp_path / "resumed", f"parallel={first}", "train.max_steps=3")
    own(tmp_path / "resumed", f"parallel={second}")
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken", tolerance=1e-9)
    assert read_checkpoint(tmp_path / "resumed")["optimizer"]["0.weight"]["state"]["step"] == 7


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


def test_an_optimizer_s_first_layer_follows_the_schedule_for_conv1(tmp_path):
    net, keys = small_net(), ["recipe.conv1_frozen=16", "train.keep_epochs=[1]", "train.epochs=3"]
    run(tmp_path, *keys, "recipe.epochs=48", model=net, optimizer=adamw)
    at_freezing = read_checkpoint(tmp_path, "epoch-1.pt")["model"]
    same = [name for name, each in net.state_dict().items() if each.equal(at_freezing[name])]
    assert same == ["0.weight", "0.bias"] and net[0].weight.requires_grad


@pytest.mark.parametrize("fused", [False, True])
def test_fp16_unscales_the_gradients_for_any_optimizer(tmp_path, fused):
    for precision in ("fp32", "fp16"):
        optimizer = partial(torch.optim.SGD, lr=0.1, fused=fused)
        run(tmp_path / precision, f"precision={precision}", optimizer=optimizer)
    assert read_losses(tmp_path / "fp16") == pytest.approx(read_losses(tmp_path / "fp32"), abs=0.01)


def test_the_net_is_the_user_s_again_on_return(tmp_path):
    net, formats = small_net().float().eval(), []
    net[3].register_forward_pre_hook(lambda _, inputs: formats.append(inputs[0].is_contiguous()))
    before, parameters = repr(net), list(net.parameters())
    run(tmp_path, model=net, transform=lambda images, step: images.flip(2))
    assert repr(net) == before and all(formats) and not any(m.training for m in net.modules())
    for now, was in zip(net.parameters(), parameters, strict=True):
        assert now is was and now.is_contiguous() and now.dtype == torch.float32


def test_a_transform_gets_full_precision_and_validation_gets_no_augmentation(tmp_path):
    types = set()
    net, keys = small_net(), ["precision=bf16", "recipe.lr=0", "recipe.bias_lr=0"]
    own = {"transform": lambda images, step: types.add(images.dtype) or images}
    plain = run(tmp_path / "plain", *keys, model=net, **own)
    erased = run(tmp_path / "erased", *keys, model=net, augment=torch.zeros_like, **own)
    assert (
        types == {torch.float32} and erased["history"][-1]["loss"] == plain["history"][-1]["loss"]
    )
    assert read_losses(tmp_path / "erased") != read_losses(tmp_path / "plain")


@pytest.mark.parametrize(
    "own", [{"loss": focal_loss}, {"transform": fade}, {"optimizer": adamw}, {"model": "own"}]
)
def test_the_users_code_is_never_baked_into_a_graph(tmp_path, caplog, own):
    own = {"model": nn.Sequential(nn.AdaptiveAvgPool2d(16), small_net())} if "model" in own else own
    with simulated_graphs(), caplog.at_level(logging.INFO, "alexnet"):
        assert train_small(tmp_path, "train.max_steps=4", **own)["routes"]["step"] == "eager"
    assert "a CUDA graph would skip your code" in caplog.text


def test_a_built_net_and_augment_keep_the_graph(small_run, tmp_path):
    net = alexnet.load(small_run / "last.pt")
    before = repr(net)
    with simulated_graphs():
        metrics = train_small(tmp_path, "train.max_steps=4", model=net, augment=v2.RandAugment())
    assert metrics["routes"]["step"] == "CUDA graph" and repr(net) == before
    torch.testing.assert_close(dict(net.state_dict()), read_checkpoint(tmp_path)["model"])


OWN_DRAWS = random.Random(0)


def with_a_scheduler(parameters):
    return torch.optim.lr_scheduler.StepLR(torch.optim.SGD(parameters, 0.1), 1).optimizer


def late_noise(images, step):
    return images + (torch.randn(()) if step > 50 else 0)


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"loss": nn.CrossEntropyLoss}, "loss must be a function"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "a tensor with one number"),
        ({"optimizer": torch.optim.SGD(small_net().parameters())}, "must be a function"),
        ({"optimizer": lambda _: torch.optim.SGD(small_net().parameters())}, "that it is given"),
        ({"optimizer": lambda _: None}, "must return a torch.optim.Optimizer"),
        ({"optimizer": with_a_scheduler}, "has a scheduler"),
        ({"optimizer": torch.optim.LBFGS}, "needs a closure"),
        ({"optimizer": torch.optim.Adafactor}, "depends on other weights"),
        ({"transform": lambda images, step: images[..., 1:]}, "of the same shape"),
        ({"transform": lambda images: images}, "augment="),
        ({"transform": v2.RandomVerticalFlip()}, "augment="),
        ({"transform": lambda images, step: images * random.random()}, "(?s)is random.*augment="),
        ({"transform": late_noise}, "is random"),
        (
            {"transform": lambda images, step: images * OWN_DRAWS.random()},
            "is random",
        ),
        ({"augment": v2.ToDtype(torch.float32)}, "must return a uint8 tensor"),
        ({"augment": v2.CenterCrop(8)}, "of the shape that it was given"),
        ({"augment": lambda image: image // OWN_DRAWS.randint(1, 9)}, "global generators"),
        ({"data": [(torch.zeros(3, 16, 16), 0)] * 3}, "a pair of data sets"),
    ],
)
def test_a_mistake_is_named(tmp_path, own, cause):
    with pytest.raises(UserError, match=cause):
        run(tmp_path, "parallel=split", **own)
    assert not (tmp_path / "steps.jsonl").exists()


def test_a_transform_that_mixes_images_needs_the_whole_batch(tmp_path):
    with pytest.raises(UserError, match=r"(?s)transform mixes the images.*parallel=split"):
        run(tmp_path, "parallel=data", transform=lambda images, step: images / images.std())


def test_label_smoothing_is_not_dropped_for_an_own_loss(tmp_path):
    with pytest.raises(UserError, match=r"recipe\.label_smoothing=0"):
        run(tmp_path, "recipe.label_smoothing=0.1", loss=focal_loss)


def test_a_loss_that_would_not_find_the_ranks_net_is_refused(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from tests.training.own import penalised, small_net\n"
        "net = small_net()\n"
        "def loss(logits, labels): return penalised(net)(logits, labels)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    mine = importlib.import_module("mine")
    with pytest.raises(UserError, match=r"copy of the loss.*a module that you import"):
        run(tmp_path / "run", "parallel=data", model=mine.net, loss=mine.loss)


def experiment(**changes):
    net = changes.pop("net", lambda net: net)(small_net())
    torch.seed()  # the initial weights are not a part of it
    net[6].reset_parameters()
    loss = penalised(net, changes.pop("strength", 1e-7), changes.pop("data_loss", focal_loss))
    own = {"model": net, "loss": loss, "optimizer": adamw, "transform": fade}
    return own | {"augment": v2.RandomVerticalFlip(0.2)} | changes


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    run(folder, "train.max_steps=1", **experiment())
    return folder


def halved(net):
    net[4].register_forward_hook(lambda *call: call[-1] / 2)
    return net


def by_position(parameters):
    slow = {"params": parameters[-2:], "lr": 0.001, "weight_decay": 0}
    return torch.optim.AdamW([{"params": parameters[:-2]}, slow], lr=0.01)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"loss": None}, "the loss: was your own, now built-in"),
        ({"data_loss": F.cross_entropy}, "the loss: not the same"),
        ({"strength": 2e-7}, "the penalty in the loss: not the same"),
        ({"optimizer": torch.optim.Adam}, r"the optimizer: was AdamW .*, now Adam "),
        ({"optimizer": by_position}, "the optimizer: not the same"),
        ({"transform": lambda x, step: fade(x, min(step, 50))}, "the transform: not the same"),
        ({"augment": v2.RandomVerticalFlip(0.5)}, "the augment: not the same"),
        ({"net": halved}, "the net: not the same"),
        ({"net": lambda net: net.insert(8, nn.Dropout())}, "the net: was"),
        ({"net": lambda net: net[0].requires_grad_(False) and net}, "the frozen layers"),
    ],
)
def test_other_parts_do_not_resume_the_run(started, changes, cause):
    with pytest.raises(UserError, match=cause):
        run(started, **experiment(**changes))


def test_nets_that_differ_only_in_dropout_or_in_running_statistics_are_told_apart(tmp_path):
    def fingerprints(p, momentum):
        net = small_net(partial(nn.BatchNorm2d, momentum=momentum)).insert(8, nn.Dropout(p))
        return run(tmp_path / f"{p} {momentum}", "train.max_steps=0", model=net)["fingerprints"]

    first = fingerprints(0.5, 0.1)
    assert differing_parts(first, fingerprints(0.4, 0.1)) == ["net's dropout"]
    assert differing_parts(first, fingerprints(0.5, 0.5)) == ["net"]


def test_the_same_parts_do_in_any_precision(started):
    assert run(started, "train.max_steps=2", "precision=fp32", **experiment())["steps"] == 2


@pytest.mark.parametrize(
    ("keys", "assigned", "epochs"), [([], None, 3), ([], 5, 5), ([2], None, 2)]
)
def test_given_data_takes_the_recipe_s_epochs_unless_others_were_chosen(
    tmp_path, keys, assigned, epochs
):
    usual = [each for each in SMALL if "epochs" not in each] + [f"train.epochs={n}" for n in keys]
    config = alexnet.configure(*usual, "recipe.epochs=3", "recipe.lr_drops=[2]", "model.dropout=0")
    config.run_dir = tmp_path
    if assigned:
        config.train.epochs = assigned
    images = torch.randint(256, (20, 3, 8, 8), generator=torch.manual_seed(0)).byte()
    items = [(image, index % 2) for index, image in enumerate(images)]
    assert alexnet.fit(config, data=(items[:16], items[16:]))["steps"] == epochs


class Recomputed(nn.Module):
    def __init__(self, recomputes, shape=(-1, 8)):
        super().__init__()
        self.lower, self.upper, self.dropout = small_net()[:7], nn.Linear(8, 10), nn.Dropout()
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
