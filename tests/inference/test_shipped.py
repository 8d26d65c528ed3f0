"""The trained nets that the words `cifar10` and `mini_imagenet` stand for."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import alexnet
from alexnet.runs.checkpoint import NAMED_NETS, SHIPPED, Checkpoint
from tests.commands.here import run_here

# Two of Imagenette's classes are among CIFAR-10's: English springers and garbage trucks.
IN_BOTH = {"dog": "n02102040", "truck": "n03417042"}


@pytest.mark.parametrize("name", SHIPPED)
def test_it_is_small_and_holds_no_path(name):
    content = torch.load(SHIPPED[name], weights_only=True)
    assert SHIPPED[name].stat().st_size <= 10e6
    assert "/" not in json.dumps([content["config"], content["data"]])


def test_it_knows_cifar10_s_training_images():
    (images,) = Checkpoint.load("cifar10").trained_on
    assert (len(images["digests"]), images["official"]) == (50_000, "CIFAR10")


def test_it_knows_real_photographs_in_class_folders(shared_data, tmp_path):
    for name, wordnet_id in IN_BOTH.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for path in sorted((shared_data / "imagenette/val" / wordnet_id).iterdir())[:50]:
            shutil.copy(path, tmp_path / "photos" / name)
    run_here(tmp_path, "evaluate", "checkpoint=cifar10", "data.root=photos", "run_dir=scores")
    metrics = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert metrics["val_images"] == 100 and metrics["top1_error"] < 50  # a guess has 90


def test_mini_imagenet_names_real_photographs(shared_data):
    """The garbage truck is among its hundred classes."""
    photographs = sorted((shared_data / "imagenette/val" / IN_BOTH["truck"]).iterdir())[:50]
    guesses = alexnet.Classifier("mini_imagenet").predict(photographs)
    assert sum("garbage truck" in [each.name for each in five] for five in guesses) > 25


def test_an_installed_wheel_draws_it_in_the_current_folder(installed_wheel, tmp_path):
    command = ["-m", "alexnet", "visualize", "checkpoint=mini_imagenet", "figures=[kernels]"]
    env = os.environ | {"PYTHONPATH": str(installed_wheel)}
    subprocess.run([sys.executable, *command], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "mini_imagenet-figures/kernels.png").exists()
    drawn = json.loads((tmp_path / "mini_imagenet-figures/kernels.json").read_text())
    card = (installed_wheel / "alexnet/trained/README.md").read_text("utf-8")
    assert "{:.2f} and {:.2f}".format(*drawn["colour_share"]) in card


@pytest.mark.parametrize("word", NAMED_NETS)
@pytest.mark.parametrize("place", ["", "last.pt", "seed-0/last.pt"])
def test_the_user_s_weights_of_that_name_are_not_passed_over(
    small_run, tmp_path, monkeypatch, word, place
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / word / place).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(small_run / "last.pt", tmp_path / word / place)
    with pytest.raises(alexnet.UserError, match=rf"Write \./{word} for yours"):
        alexnet.load(word)
    assert Checkpoint.load(f"./{word}/{place}".removesuffix("last.pt")).step == 25


def test_a_folder_of_images_of_that_name_is_no_obstacle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cifar10/train").mkdir(parents=True)
    assert alexnet.load("cifar10").classes[:2] == ["airplane", "automobile"]
