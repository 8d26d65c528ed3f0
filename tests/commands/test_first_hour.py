"""What a newcomer types runs with no key added, and learns."""

import json
import re

import pytest
import yaml

from alexnet.config.first_run import is_first_run
from tests.commands.here import run_here
from tests.commands.test_manual import PAGES, commands_in

FIRST_SCREEN = commands_in(PAGES["README.md"].partition("\n## ")[0])


def errors_under(folder):
    runs = [json.loads(path.read_text()) for path in folder.rglob("metrics.json")]
    return {run["parallel"]: run["top1_error"] for run in runs}


def test_the_first_screen_is_in_a_newcomer_s_order():
    assert [(name, words[:1]) for name, words in FIRST_SCREEN] == [
        ("train", []),
        ("compare", []),
        ("compare", ["experiment=subset"]),
        ("train", ["experiment=imagenet"]),
        ("compare", ["model=original"]),
    ]


@pytest.mark.slow
def test_train_learns_in_little_space_and_says_what_is_next(run_command, tmp_path):
    result = run_command(FIRST_SCREEN[0][0], env={"ALEXNET_CACHE": str(tmp_path / "cache")})
    assert "this is experiment=first" in result.stderr and "Warning" not in result.stderr
    assert re.search(r"(?s)Top-1 error.*experiment=subset.*experiment=imagenet", result.stdout)
    assert errors_under(tmp_path)["single"] < 40
    assert sum(each.stat().st_size for each in tmp_path.rglob("*")) < 100e6


@pytest.mark.slow
def test_compare_finds_that_the_strategies_agree(run_command, tmp_path):
    text = run_command(FIRST_SCREEN[1][0]).stdout
    errors = errors_under(tmp_path)
    assert set(errors) == {"single", "split", "data"} and max(errors.values()) < 40
    assert text.startswith("The strategies agree") and text.count("Top-1 error %") == 1
    (report,) = tmp_path.glob("runs/*/comparison.md")
    assert "GTX" not in report.read_text() and not report.with_name("scaling.png").exists()


@pytest.mark.slow
def test_a_subset_of_photographs_is_learnt_three_ways(run_command, tmp_path, shared_data):
    name, words = FIRST_SCREEN[2]
    (tmp_path / words[1].removeprefix("data.root=")).symlink_to(shared_data / "imagenette")
    text = " ".join(run_command(name, *words).stdout.split())
    errors = errors_under(tmp_path / "runs")
    assert len(errors) == 3 and max(errors.values()) < 58
    assert "1,000 training and 500 validation images" in text and "Top-5" in text


def test_the_imagenet_command_gets_as_far_as_the_images(tmp_path):
    name, words = FIRST_SCREEN[3]
    assert "does not exist" in run_here(tmp_path, name, *words, succeeds=False).stderr


@pytest.mark.parametrize(
    ("typed", "is_first"),
    [
        (["seed", "parallel", "run_dir", "train.epochs", "data.cache_dir", "strategies"], True),
        *(([key], False) for key in ("model", "model.dropout", "recipe.lr", "data", "data.root")),
        *(([key], False) for key in ("experiment", "ablation", "train.init_from", "sweep")),
    ],
)
def test_a_key_that_shapes_the_run_keeps_its_net_and_recipe(typed, is_first):
    assert is_first_run("train", typed) == is_first


@pytest.mark.parametrize(("words", "model"), [([], "tiny"), (["data=imagenette"], "original")])
def test_the_printed_config_is_the_one_that_would_run(tmp_path, words, model):
    config = yaml.safe_load(run_here(tmp_path, "train", *words, "--cfg", "job").stdout)
    assert config["model"]["name"] == model
