"""The manual's commands and Python snippets run, page by page and in order, at a small size."""

import re
import shlex
import shutil
from collections import defaultdict
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from alexnet import configure
from alexnet.config.keys import check, compose
from alexnet.settings.fields import flatten
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.support import SMALL

PATHS = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8").replace("\\\n", "") for path in PATHS
}
DEFINING_KEYS = ("model.", "recipe.", "seed", "train.batch_size")
NARROW = [each for each in SMALL if each.startswith("model.")]
# What stands in for the files that a reader would have.
STAND_INS = {"FILE_OR_FOLDER": "photos", "FOLDER": "photos", "SWEEP_FOLDER": "runs/first"}
STAND_INS |= {"torchvision": "trained.pt", "ORIGINAL_RUN": "trained.pt"}


def commands_in(text):
    found = re.findall(r"(?m)^(?:python|srun python|torchrun .*?) +-m alexnet\.(\w+)(.*)", text)
    return [(name, shlex.split(rest, comments=True)) for name, rest in found]


COMMANDS = commands_in("".join(PAGES.values()))


def keys_of(words):
    return dict(each.split("=", 1) for each in words if "=" in each)


def shrunk(name, words):
    """The same command with a narrow net, a few images, two steps, and one job of a sweep."""
    keys = {key: STAND_INS.get(value, value) for key, value in keys_of(words).items()}
    keys.pop("data.classes", None)  # the photographs here have classes of their own
    if "-m" in words:
        keys = {key: re.sub(r"^(\w+),.*", r"\1", value) for key, value in keys.items()}
    is_settled = "sweep" in keys or "--config-name" in words  # by runs that were shrunk before
    if name in ("train", "prepare", "compare", "benchmark") and not is_settled:
        small = ["data=folder", "data.root=photos", "train.batch_size=16", "device=cpu"]
        small += ["train.max_steps=2"] * (name in ("train", "compare"))
        if not keys.get("experiment", "").startswith(("cifar", "finetune")):
            small += NARROW
        if name == "compare":
            small += ["parallel.cores_per_rank=null"]
        if name == "benchmark":
            small += ["rounds=1", "steps=1", "warmup=1", "paper=null", "baselines=[stock]"]
            small += ["parallel.cores_per_rank=null", "classes=10"]
        keys |= keys_of(small)
    for key, value in {"ranks": "[1,2]", "hydra.sweeper.n_trials": "1"}.items():
        keys |= {key: value} if key in keys else {}
    return [each for each in words if "=" not in each] + [f"{k}={v}" for k, v in keys.items()]


def can_run_here(name, words):
    """The others need a cluster, published weights or minutes. They have tests of their own."""
    needs_a_cluster = any("SHARED" in each for each in words)
    return name not in ("convert", "doctor", "reproduce") and not needs_a_cluster


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    """A reader's folder: photographs in class folders, one more photograph, and a trained net."""
    folder, draws = tmp_path_factory.mktemp("reader"), np.random.default_rng(0)
    for name in ("photo", *(f"photos/class{c}/{n}" for c in range(6) for n in range(4))):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draws.integers(0, 256, (40, 50, 3), np.uint8)).save(folder / f"{name}.jpg")
    run_here(folder, "train", *shrunk("train", ["run_dir=earlier"]))
    shutil.copy(folder / "earlier/last.pt", folder / "trained.pt")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_page_can_be_followed(page, belongings, tmp_path, monkeypatch, forked_ranks):
    shutil.copytree(belongings, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("alexnet.configure", lambda *keys: configure(*keys, *SMALL))
    blocks = re.findall(r"(?s)```(bash|python)\n(.*?)```", PAGES[page])
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        for name, words in commands_in(code):
            if can_run_here(name, words):
                run_here(tmp_path, name, *shrunk(name, words))  # this asserts that it succeeds
    assert blocks


def test_the_commands_that_do_not_run_here_have_valid_keys():
    others = [each for each in COMMANDS if not can_run_here(*each)]
    for name, words in others:
        typed = [each for each in words if "=" in each and not each.startswith("seed=")]
        check(name, compose(name, typed))
    assert 0 < len(others) < len(COMMANDS) / 5


def test_each_data_set_that_a_command_names_is_a_preset():
    named = {keys_of(words).get("data", "folder") for _, words in COMMANDS}
    assert {"cifar10"} < named <= {each.stem for each in ROOT.glob("conf/data/*.yaml")}


@pytest.mark.slow
def test_each_run_dir_of_the_manual_holds_one_experiment():
    experiments = defaultdict(set)
    for name, words in COMMANDS:
        is_one_new_run = not {"-m", "--config-dir"} & set(words)
        if name == "train" and "run_dir" in keys_of(words) and is_one_new_run:
            settings = flatten(asdict(configure(*words)))
            defining = [each for each in settings if each[0].startswith(DEFINING_KEYS)]
            experiments[keys_of(words)["run_dir"]].add(str(defining))
    assert experiments and not [folder for folder, each in experiments.items() if len(each) > 1]


def test_each_file_that_the_manual_names_exists():
    text = "".join(PAGES.values())
    named = re.findall(r"`((?:\w+/)+\w+\.py)`", text) + re.findall(r"\bscripts/[\w/]+\.\w+", text)
    missing = [n for n in named if not any((top / n).exists() for top in (ROOT, ROOT / "alexnet"))]
    assert named and not missing


def test_each_link_leads_to_a_file_and_a_heading():
    links = [
        ((ROOT / page).parent / path if path else ROOT / page, anchor)
        for page, text in PAGES.items()
        for path, anchor in re.findall(r"\]\(([^:#)]*)#?([\w-]*)\)", text)
    ]
    for target, anchor in links:
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    assert links
