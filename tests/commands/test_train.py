"""The command line, the configs and the packaging."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from importlib import metadata

import pytest
import torch
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

import alexnet
from alexnet import configure
from alexnet.__main__ import main
from alexnet.config import cli
from alexnet.runs.run_dirs import default_run_dir
from alexnet.settings.fields import CONF
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.support import SMALL, assert_same_run

GROUPS = ("model", "recipe", "data", "parallel", "experiment", "ablation")


@pytest.fixture(scope="module")
def default():
    return configure()


@pytest.mark.parametrize(
    "choice",
    [f"{group}={path.stem}" for group in GROUPS for path in sorted((CONF / group).iterdir())],
)
def test_every_config_composes(choice, default):
    needs = {"data=torchvision": ["data.name=MNIST"], "ablation=one_column": ["model=tiny"]}
    config = configure(choice, *needs.get(choice, []))
    group, name = choice.split("=")
    if group in ("experiment", "ablation"):
        assert (config == default) == (name == "none")
    else:
        other_names = {"data=blended": "synthetic", "data=torchvision": "MNIST"}
        assert getattr(config, group).name == other_names.get(choice, name)
    if group == "data":
        assert config.model == default.model


def test_the_slurm_preset_requeues():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = cli.compose("train", ["hydra/launcher=slurm"], with_hydra=True).hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher") and launcher.max_num_timeout > 0
    assert launcher.setup == [f"export SRUN_CPUS_PER_TASK={launcher.cpus_per_task}"]


@given(st.text(alphabet="ae1.-/ '\\\"=,[é~", min_size=1) | st.sampled_from(["null", "True", "inf"]))
def test_any_path_survives_as_an_override(path):
    (parsed,) = OverridesParser.create().parse_overrides([cli.override("run_dir", path)])
    assert parsed.value() == path


def test_a_plain_name_is_not_quoted():
    assert cli.override("data.root", "my_photos") == "data.root=my_photos"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("train.batch_size=500", "do not fill one batch"),
        pytest.param(
            "device=cuda",
            "Use device=cpu",
            marks=pytest.mark.skipif(
                torch.cuda.is_available(), reason="needs a machine without GPU"
            ),
        ),
    ],
)
def test_a_mistake_ends_in_a_few_lines(tmp_path, mistake, message):
    stderr = run_here(tmp_path, "train", *SMALL, mistake, succeeds=False).stderr
    assert message in stderr and len(stderr.splitlines()) < 12
    assert "overrides" not in stderr and "HYDRA" not in stderr


def saved_config(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_a_preset_of_one_s_own_comes_before_a_built_in_one(tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/tiny.yaml").write_text("# @package _global_\nseed: 77\n")
    words = "train", "experiment=tiny", *SMALL, "train.max_steps=0"
    run_here(tmp_path, *words, "--config-dir", "mine", "hydra.run.dir=wanted")
    assert saved_config(tmp_path / "wanted")["seed"] == 77
    hidden = run_here(tmp_path, *words, f"hydra.searchpath=[{tmp_path}/mine]", succeeds=False)
    assert "hides" in hidden.stderr


def test_a_saved_config_starts_a_run_or_a_sweep(small_run, tmp_path):
    saved = "train", f"--config-dir={small_run}", "--config-name=config"
    run_here(tmp_path, *saved, "run_dir=again")
    assert_same_run(tmp_path / "again", small_run, tolerance=0)
    moved = (tmp_path / "again").rename(tmp_path / "moved")
    assert "not trained again" in run_here(tmp_path, "train", "-cd", moved, "-cn", "config").stderr
    before = sorted(small_run.iterdir())
    run_here(tmp_path, *saved, "-m", "train.max_steps=1", "ablation=none,no_dropout")
    dropouts = [saved_config(run)["model"]["dropout"] for run in tmp_path.glob("runs/*/ablation*")]
    assert sorted(dropouts) == [0, 0.5] and sorted(small_run.iterdir()) == before
    assert "cannot take another" in run_here(tmp_path, *saved, "model=small", succeeds=False).stderr


def test_no_two_runs_share_a_default_folder_but_a_restart_finds_its_own(tmp_path, monkeypatch):
    def start(program):
        monkeypatch.setattr(sys, "argv", [program])
        monkeypatch.setattr("alexnet.runs.run_dirs._runs_started", Counter())
        return [default_run_dir(), default_run_dir()]

    monkeypatch.chdir(tmp_path)
    assert len({*start("a.py"), *start("a.py")}) == 4
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")
    first, second = start("a.py"), start("b.py")
    assert len({*first, *second}) == 4 and first[0].name == "slurm-7.0"
    assert (start("a.py"), start("b.py")) == (first, second)


@pytest.mark.slow
def test_a_wheel_trains_from_another_folder(tmp_path):
    pytest.importorskip("hatchling")
    source, site, elsewhere = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    for name in ("alexnet", "conf"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True
    )
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    shutil.rmtree(source)
    (installed,) = metadata.distributions(path=[str(site)])
    assert installed.version == alexnet.__version__
    assert installed.entry_points["alexnet"].load() is main
    elsewhere.mkdir()
    command = [sys.executable, "-m", "alexnet", "train", *SMALL, "parallel=split"]
    subprocess.run(command, cwd=elsewhere, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    (run,) = elsewhere.glob("*/*")
    assert json.loads((run / "machine.json").read_text())["commit"] is None  # not the clone's code
    names = {"steps.jsonl", "metrics.json", "last.pt", "best.pt", "config.yaml", "train.log"}
    assert names <= {path.name for path in run.iterdir()}


def test_importing_the_package_leaves_its_host_alone():
    program = """
import ctypes, logging, os, signal, torch
from unittest.mock import Mock
from PIL import Image
def settings():
    return (
        dict(os.environ), torch.get_num_threads(), torch.backends.cudnn.benchmark,
        logging.root.handlers[:], Image.MAX_IMAGE_PIXELS, signal.getsignal(signal.SIGTERM),
    )
before, ctypes.CDLL = settings(), Mock()  # glibc cannot be asked for its allocator's settings
from alexnet import *
assert settings() == before and not ctypes.CDLL.return_value.mallopt.called
"""
    subprocess.run([sys.executable, "-c", program], check=True)
