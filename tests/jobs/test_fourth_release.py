"""What version 0.1.0 (7b32bd9) has left: photographs, their pack, two stopped runs and a sweep."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from alexnet import configure, fit
from tests.commands.here import run_here
from tests.custom.test_real_steps import WarmingUp
from tests.data.forms import files_in
from tests.support import read_losses

FIXTURES = Path(__file__).parents[1] / "fixtures"
NET = [
    *("model=cifar_quick", "recipe=short", "model.image_size=12", "model.crop_size=12"),
    "model.layers={conv1:{width:4},conv2:{width:4},conv3:{width:4},fc4:{width:8}}",
    *("recipe.lr=0.001", "precision=fp64", "device=cpu", "train.epochs=3"),
]
PHOTOS = "data=folder", "data.root=photos", "data.holdout=0.25", "data.cache_dir=cache"


@pytest.fixture
def unbroken(tmp_path, monkeypatch):
    """Unpack it all into the current folder. Return the losses of the same runs, never stopped."""
    shutil.unpack_archive(FIXTURES / "fourth-release.tar.gz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("unbroken-losses.json").read_text())


def own_parts():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(100, 2)
    net, mask = nn.Sequential(*layers), (torch.arange(100) % 2).double()
    net[0].requires_grad_(False)
    net[4].weight.register_hook(lambda gradient: gradient * mask.to(gradient))
    return {
        "model": net,
        "loss": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0])),
        "optimizer": lambda parameters: torch.optim.Adam(parameters, 0.003),
        "transform": lambda images, step: images / (50 if step < 6 else 40),
        "augment": lambda image: image.flip(1) if torch.rand(()) < 0.5 else image,
    }


@pytest.mark.parametrize("kept", ["photos and pack", "photos", "pack"])
@pytest.mark.parametrize(("run", "parts"), [("run", dict), ("own-parts", own_parts)])
def test_its_runs_resume_along_the_same_curve(unbroken, run, parts, kept):
    before = files_in(pack := next(Path("cache").iterdir()))
    if "pack" not in kept:
        shutil.rmtree("cache")
    if "photos" not in kept:
        shutil.rmtree("photos")
    fit(configure(*NET, *PHOTOS, "train.batch_size=6", f"run_dir={run}"), **parts())
    assert read_losses(Path(run)) == pytest.approx(unbroken[run], abs=1e-9, rel=0)
    assert "pack" not in kept or files_in(pack) == before


def test_its_net_knows_its_training_images(unbroken, tmp_path):
    stored = json.loads(Path("run/metrics.json").read_text())
    for keys in ([], ["data.root=photos"]):
        run_here(tmp_path, "evaluate", "checkpoint=run/last.pt", "run_dir=out", *keys)
        found = json.loads(Path("out/metrics.json").read_text())
        assert (found["val_images"], found["top1_error"]) == (6, stored["top1_error"])
    assert found["left_out"] == 18


def test_its_sweep_goes_on_in_the_same_folders(unbroken, run_command):
    keys = "data=blended", "data.classes=2", "-m", "seed=0,1", "run_dir=sweep"
    jobs = sorted(Path("sweep").glob("seed=*"))
    run_command("train", *NET, *keys)
    assert sorted(Path("sweep").glob("seed=*")) == jobs
    for seed, job in enumerate(jobs):
        assert read_losses(job) == pytest.approx(unbroken[f"seed={seed}"], abs=1e-9, rel=0)


def test_a_run_and_a_pack_with_the_fields_that_version_0_2_0_added(unbroken, tmp_path):
    """They are of the same photographs, and the run's loss has a state."""
    shutil.rmtree("run"), shutil.rmtree("cache")
    shutil.unpack_archive(FIXTURES / "content-named-pack.tar.gz", tmp_path)
    losses = json.loads(Path("unbroken-losses.json").read_text())["run"]
    run_here(tmp_path, "evaluate", "checkpoint=run", "data.root=photos", "run_dir=out")
    assert json.loads(Path("out/metrics.json").read_text())["left_out"] == 18
    shutil.rmtree("photos")
    fit(configure(*NET, *PHOTOS, "train.batch_size=6", "run_dir=run"), loss=WarmingUp())
    assert read_losses(Path("run")) == pytest.approx(losses, abs=1e-9, rel=0)
