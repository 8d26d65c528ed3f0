"""The command line, the configs and the packaging."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

import alexnet
from alexnet import cli, configure
from alexnet.__main__ import main
from tests.conftest import ROOT
from tests.support import SMALL

GROUPS = ("model", "recipe", "data", "parallel", "experiment", "ablation")


@pytest.mark.parametrize(
    "choice",
    [f"{group}={path.stem}" for group in GROUPS for path in sorted((cli.CONF / group).iterdir())],
)
def test_every_config_composes(choice):
    config = configure(choice, *["data.name=MNIST"] * (choice == "data=torchvision"))
    group, name = choice.split("=")
    if group in ("experiment", "ablation"):
        assert (config == configure()) == (name == "none")
    else:
        other_names = {"data=blended": "synthetic", "data=torchvision": "MNIST"}
        assert getattr(config, group).name == other_names.get(choice, name)
    if group == "data":
        assert config.model == configure().model


def test_the_slurm_preset_requeues():
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    with initialize_config_dir(str(cli.CONF), version_base="1.3"):
        launcher = compose(
            "train", ["hydra/launcher=slurm"], return_hydra_config=True
        ).hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher") and launcher.max_num_timeout > 0


@given(st.text(alphabet="a1/ '\\\"=,[é~", min_size=1))
def test_any_path_survives_as_an_override(path):
    (parsed,) = OverridesParser.create().parse_overrides([cli.override("run_dir", path)])
    assert parsed.value() == path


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
def test_a_mistake_ends_in_a_few_lines(run_command, mistake, message):
    stderr = run_command("train", *SMALL, mistake, succeeds=False).stderr
    assert message in stderr and len(stderr.splitlines()) < 12
    assert "overrides" not in stderr and "HYDRA" not in stderr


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
