"""One process follows a plain PyTorch loop. Several ranks follow one process, or refuse."""

import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

import alexnet
from tests.support import assert_same_run, read_checkpoint, read_losses, read_steps
from tests.training.own import Clipping, adamw, fade, focal_loss, penalised, small_net

pytestmark = pytest.mark.usefixtures("forked_ranks")

STEPS, BATCH = 8, 20  # two steps make an epoch, and the rate drops after the sixth
KEYS = [
    *("recipe=short", "train.epochs=4", f"train.batch_size={BATCH}", "precision=fp64"),
    *("recipe.crops=false", "recipe.mirrors=false", "recipe.colour_noise=0", "device=cpu"),
    *("model.image_size=16", "model.crop_size=16"),
]
DRAWS = torch.Generator().manual_seed(1)
PIXELS = torch.randint(256, (60, 3, 16, 16), dtype=torch.uint8, generator=DRAWS)
LABELS = torch.arange(60) % 10
DATA = [torch.utils.data.TensorDataset(PIXELS[s], LABELS[s]) for s in (slice(40), slice(40, 60))]


def fit(folder, *keys, **own):
    return alexnet.fit(alexnet.configure(*KEYS, f"run_dir={folder}", *keys), data=DATA, **own)


def jitter(image):
    """It draws from all three global generators."""
    noise = 40 * torch.rand(image.shape) * random.random() * np.random.rand()
    return (image + noise).clamp(0, 255).byte()


def assert_follows_a_plain_loop(folder, make_parts):
    """The loop takes the batches that `augment` has seen, and nothing else of the package."""
    parts, seen = make_parts(), []
    augment = parts.get("augment", lambda image: image)

    def note(image):
        seen.append((augment(image), LABELS[(image == PIXELS).flatten(1).all(1)]))
        return seen[-1][0]

    metrics = fit(folder, **{**parts, "augment": note})

    plain, mean = make_parts(), read_checkpoint(folder)["mean"].double()
    net, loss_of = plain["model"], plain.get("loss", F.cross_entropy)
    transform = plain.get("transform", lambda images, step: images)
    optimizer = plain["optimizer"](list(net.parameters()))
    schedule, losses = torch.optim.lr_scheduler.MultiStepLR(optimizer, [6]), []
    images, labels = zip(*seen[-STEPS * BATCH :], strict=True)
    batches = zip(torch.stack(images).split(BATCH), torch.cat(labels).split(BATCH), strict=True)
    for step, (pixels, labels) in enumerate(batches, start=1):
        optimizer.zero_grad()
        loss = loss_of(net(transform(pixels - mean, step)), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())

    assert read_losses(folder) == pytest.approx(losses, abs=1e-9)
    torch.testing.assert_close(parts["model"].state_dict(), net.state_dict(), rtol=0, atol=1e-9)
    logits = net.eval()(transform(PIXELS[40:] - mean, STEPS))
    validation_loss = F.cross_entropy(logits, LABELS[40:]).item()
    assert metrics["history"][-1]["loss"] == pytest.approx(validation_loss, abs=1e-9)


FEATURES = "penalty", "class weights", "BatchNorm", "frozen layers", "groups", "augment"


def parts_with(features):
    net = small_net(nn.BatchNorm2d if "BatchNorm" in features else nn.Identity)
    parts = {"model": net, "optimizer": partial(torch.optim.SGD, lr=0.05, momentum=0.9)}
    if "frozen layers" in features:
        net[: random.Random(len(features)).choice([1, 2])].requires_grad_(False)
        if "BatchNorm" in features and not net[1].weight.requires_grad:
            net[1].eval()
    if "class weights" in features:
        parts["loss"] = nn.CrossEntropyLoss(torch.arange(1.0, 11).double() ** 2)
    if "penalty" in features:
        parts["loss"] = penalised(net, loss=parts.get("loss", F.cross_entropy))
    if "groups" in features:
        parts["optimizer"] = lambda p: torch.optim.Adagrad(
            [{"params": p[:-3], "lr": 0.002}, {"params": p[-3:]}], 0.01, initial_accumulator_value=1
        )
    return parts | ({"augment": jitter} if "augment" in features else {})


def drawn_features(seed):
    draws = random.Random(seed)
    return [each for each in FEATURES if draws.random() < 0.5]


@pytest.mark.parametrize(
    "features",
    [
        FEATURES,
        FEATURES[3:],
        *(pytest.param(drawn_features(seed), marks=pytest.mark.slow) for seed in range(10)),
    ],
    ids="+".join,
)
def test_any_mix_of_parts_gives_the_plain_loop_s_run_or_is_refused(tmp_path, features):
    assert_follows_a_plain_loop(tmp_path / "single", partial(parts_with, features))
    norms_by_batch = "BatchNorm" in features and parts_with(features)["model"][1].training
    refused = {"split", "hybrid", "pipeline"} if "penalty" in features else set()
    refused |= {"pipeline"} if norms_by_batch or "class weights" in features else set()
    for name in ("data", "split", "hybrid", "pipeline"):
        divided = partial(fit, tmp_path / name, f"parallel={name}", **parts_with(features))
        if name in refused:
            with pytest.raises(alexnet.UserError, match=r"can run parallel=.*data"):
                divided()
        else:
            divided()
            assert_same_run(tmp_path / name, tmp_path / "single", tolerance=1e-9)


@pytest.mark.parametrize(
    "keys",
    [
        ["parallel=data", "parallel.world_size=3"],  # which get 6, 7 and 7 rows
        ["parallel=pipeline", "parallel.micro_batches=1", "parallel.world_size=4"],
    ],
)
@pytest.mark.slow
def test_class_weights_and_batch_norm_span_all_replicas(tmp_path, keys):
    for name, own_keys in (("single", []), ("divided", keys)):
        parts = parts_with(["class weights", "BatchNorm"])
        fit(tmp_path / name, "recipe.mixup=0.4", *own_keys, **parts)
    assert_same_run(tmp_path / "divided", tmp_path / "single", tolerance=1e-9)


def hook_on_a_gradient(net):
    net[6].weight.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))


def hook_on_dropout(net):
    net.insert(8, nn.Dropout(0))[8].register_forward_hook(lambda *call: 2 * call[-1])


def loss_on_activations(net):
    kept = {}
    net[4].register_forward_hook(lambda *call: kept.update(maps=call[-1]))
    return {"loss": lambda *given: F.cross_entropy(*given) + kept["maps"].max()}


def optimizer_of_the_net_s_own(net):
    optimizer = torch.optim.Adam(net[3:].parameters(), 0.01)
    return {"optimizer": lambda _: optimizer}


def optimizer_with_a_hook(net):
    def make(parameters):
        optimizer = torch.optim.SGD(parameters, 0.1)
        optimizer.register_step_post_hook(lambda *_: net[6].weight.data.clamp_(-0.05, 0.05))
        return optimizer

    return {"optimizer": make}


CHANGES = {
    "pruned": lambda net: prune.l1_unstructured(net[6], "weight", 0.5) and None,
    "parametrised": lambda net: parametrizations.spectral_norm(net[6]) and None,
    "clipping": lambda net: {"optimizer": partial(Clipping, lr=0.5)},
    "focal loss": lambda net: {"loss": focal_loss, "transform": fade},
    **{
        each.__name__: each
        for each in (
            *(hook_on_a_gradient, hook_on_dropout, loss_on_activations),
            *(optimizer_of_the_net_s_own, optimizer_with_a_hook),
        )
    },
}


def changed(name):
    net = small_net()
    return {"model": net, "optimizer": adamw} | (CHANGES[name](net) or {})


@pytest.mark.parametrize("name", CHANGES)
def test_research_code_runs_as_in_a_plain_loop(tmp_path, name):
    assert_follows_a_plain_loop(tmp_path, partial(changed, name))


@pytest.mark.parametrize("name", ["pruned", "parametrised", "clipping", "hook_on_dropout"])
def test_data_takes_it_where_that_is_exact(tmp_path, name):
    for strategy in ("single", "data"):
        fit(tmp_path / strategy, f"parallel={strategy}", **changed(name))
    assert_same_run(tmp_path / "data", tmp_path / "single", tolerance=1e-9)


@pytest.mark.parametrize(
    ("name", "strategy", "cause"),
    [
        ("hook_on_a_gradient", "data", "a hook on a gradient"),
        ("loss_on_activations", "data", "the loss reads more than"),
        ("optimizer_with_a_hook", "data", "the optimizer has a hook"),
        ("hook_on_dropout", "split", "a forward hook"),
        ("hook_on_dropout", "pipeline", "a forward hook"),
        ("clipping", "hybrid", "optimizer's update of a weight depends on other weights"),
        ("clipping", "pipeline", "optimizer's update of a layer depends on other layers"),
    ],
)
def test_and_otherwise_the_part_is_named(tmp_path, name, strategy, cause):
    with pytest.raises(alexnet.UserError, match=f"(?s){cause}.*parallel=(single|data)"):
        fit(tmp_path, f"parallel={strategy}", **changed(name))


def test_the_logs_show_the_optimizer_s_own_rate(tmp_path):
    fit(tmp_path, model=small_net(), optimizer=adamw)
    assert [each["lr"] for each in read_steps(tmp_path)] == [0.01] * 6 + [0.001] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "crop"), [("alexnet", 67), ("resnet18", 48)])
def test_torchvision_s_nets_train_alike_under_single_and_data(shared_data, tmp_path, name, crop):
    from torchvision import models

    keys = ["data=imagenette", f"data.root={shared_data / 'imagenette'}", "recipe=short"]
    keys += ["data.train_per_class=4", "data.val_per_class=1", "train.batch_size=8", "device=cpu"]
    keys += ["model.image_size=72", f"model.crop_size={crop}", "precision=fp64"]
    nets = {}
    for strategy in ("untrained", "single", "data"):
        torch.manual_seed(0)
        nets[strategy] = net = models.get_model(name, num_classes=10).double()
        if strategy != "untrained":
            run = f"parallel={strategy}", f"run_dir={tmp_path / strategy}", "train.max_steps=3"
            alexnet.fit(alexnet.configure(*keys, *run), model=net, transform=lambda x, _: x / 58)
    untrained, single, data = (each.state_dict() for each in nets.values())
    assert not any(map(torch.equal, untrained.values(), single.values()))
    torch.testing.assert_close(data, single, rtol=0, atol=1e-9)
