"""The runs that the releases have left resume along the same curve."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from alexnet import UserError
from tests.support import OWN_NET, read_checkpoint, read_losses, train_small

# Written by 17ddf50: `SMALL` in fp64, stopped under `split` after step 7, and unbroken.
RUN = Path(__file__).parents[1] / "fixtures" / "released-run-fp64"


@pytest.mark.parametrize("name", ["single", "split", "data", "hybrid", "pipeline"])
def test_a_stopped_run_resumes_along_the_release_s_curve(tmp_path, forked_ranks, name):
    shutil.copy(RUN / "stopped.pt", tmp_path / "last.pt")
    train_small(tmp_path, "precision=fp64", f"parallel={name}")
    ours, theirs = read_checkpoint(tmp_path), read_checkpoint(RUN, "unbroken.pt")
    assert read_losses(tmp_path) == pytest.approx(theirs["losses"][7:], abs=1e-8, rel=0)
    for key in ("model", "momentum"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-8)


# Written by 5ce5fad in the same way, but with a recipe that slows and then freezes conv1.
SECOND_RUN = RUN.with_name("second-release-run-fp64")
SECOND_KEYS = "precision=fp64", "recipe=original"


@pytest.mark.parametrize(("name", "step"), [("single", 0), ("split", 7), ("pipeline", 7)])
def test_new_and_stopped_runs_follow_the_second_release(tmp_path, forked_ranks, name, step):
    if step:
        shutil.copy(SECOND_RUN / "stopped.pt", tmp_path / "last.pt")
    train_small(tmp_path, *SECOND_KEYS, f"parallel={name}")
    ours, theirs = read_checkpoint(tmp_path), read_checkpoint(SECOND_RUN, "unbroken.pt")
    assert read_losses(tmp_path) == pytest.approx(theirs["losses"][step:], abs=1e-9, rel=0)
    for key in ("model", "momentum"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-9)


# Written by 5debdb0 as whole folders: that same run, and one with all the parts of a user's own.
THIRD = RUN.with_name("third-release")


def own_parts():
    torch.manual_seed(0)
    relu = nn.ReLU()
    layers = nn.Conv2d(3, 4, 3, 2), relu, nn.Conv2d(4, 4, 3, 2), relu, nn.Flatten()
    return {
        "model": nn.Sequential(*layers, nn.Dropout(0.25), nn.Linear(36, 10)),
        "loss": nn.CrossEntropyLoss(label_smoothing=0.1),
        "optimizer": lambda parameters: torch.optim.Adam(parameters, 0.003),
        "transform": lambda images, step: images / 50,
    }


@pytest.mark.parametrize(("name", "resumes"), [("single", False), ("single", True), ("data", True)])
@pytest.mark.parametrize(
    ("run", "keys", "parts"), [("run", SECOND_KEYS, dict), ("own-parts", OWN_NET, own_parts)]
)
def test_new_and_stopped_runs_follow_the_third_release(
    tmp_path, forked_ranks, run, keys, parts, name, resumes
):
    if resumes:
        shutil.copytree(THIRD / run, tmp_path, dirs_exist_ok=True)
    train_small(tmp_path, *keys, f"parallel={name}", **parts())
    ours, theirs = read_checkpoint(tmp_path), read_checkpoint(THIRD, f"{run}-unbroken.pt")
    assert read_losses(tmp_path) == pytest.approx(theirs["losses"], abs=1e-9, rel=0)
    for key in ("model", "momentum", "optimizer"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-9)


def test_a_stored_run_s_transform_may_become_an_augmentation(tmp_path):
    shutil.copytree(THIRD / "own-parts", tmp_path, dirs_exist_ok=True)
    parts = own_parts() | {"transform": None, "augment": lambda image: image.flip(1)}
    assert train_small(tmp_path, *OWN_NET, **parts)["steps"] == 7


# The first checkpoint with fingerprints, stopped after step 3. A change to the probe that gave the
# same parts other fingerprints would refuse to resume such runs.
FINGERPRINTED = RUN.with_name("fingerprinted-run-fp64")


def fingerprinted_parts():
    parts = own_parts()
    net, weights = parts["model"], torch.linspace(0.5, 1.5, 10).double()
    net.insert(1, nn.BatchNorm2d(4))
    net[3].bias.requires_grad_(False)
    return parts | {
        "loss": lambda logits, labels: (
            F.cross_entropy(logits, labels, weights) + 0.01 * net[0].weight.abs().sum()
        ),
        "augment": lambda image: image.flip(1) if torch.rand(()) < 0.5 else image,
    }


def test_a_run_with_fingerprints_resumes_with_the_same_parts_alone(tmp_path):
    shutil.copy(FINGERPRINTED / "stopped.pt", tmp_path / "last.pt")
    with pytest.raises(UserError, match="the loss: not the same as before"):
        train_small(tmp_path, *OWN_NET, **fingerprinted_parts() | {"loss": F.cross_entropy})
    train_small(tmp_path, *OWN_NET, **fingerprinted_parts())
    ours, theirs = read_checkpoint(tmp_path), read_checkpoint(FINGERPRINTED, "unbroken.pt")
    for key in ("model", "optimizer"):
        torch.testing.assert_close(ours[key], theirs[key], rtol=0, atol=1e-9)
