"""The manual's commands can be typed one after another, in one folder."""

import re
import shlex
from collections import defaultdict
from dataclasses import asdict

import pytest

from alexnet import configure
from alexnet.training.resume import DEFINING_KEYS, flatten
from tests.conftest import ROOT
from tests.support import SMALL

PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
COMMANDS = [
    (name, shlex.split(rest, comments=True))
    for name, rest in re.findall(r"^python -m alexnet\.(\w+)(.*)", TEXT, re.MULTILINE)
]


def run_dir(arguments):
    return dict(each.partition("=")[::2] for each in arguments).get("run_dir")


def test_each_run_that_the_manual_reads_is_one_that_it_makes():
    made = {run_dir(arguments) for name, arguments in COMMANDS if name == "train"}
    read = {
        folder
        for _, arguments in COMMANDS
        for each in arguments
        if each.startswith(("checkpoint=", "sweep=", "train.init_from="))
        for folder in re.findall(r"runs/\w+", each)
    }
    assert read and read <= made


def test_each_run_dir_of_the_manual_holds_one_experiment():
    experiments = defaultdict(set)
    for name, arguments in COMMANDS:
        if name == "train" and run_dir(arguments) and "-m" not in arguments:
            settings = flatten(asdict(configure(*arguments)))
            defining = [each for each in settings if each[0].startswith(DEFINING_KEYS)]
            experiments[run_dir(arguments)].add(str(defining))
    assert experiments and not [folder for folder, each in experiments.items() if len(each) > 1]


def test_each_file_that_the_manual_names_exists():
    named = set(re.findall(r"`((?:\w+/)+\w+\.py)`", TEXT))
    missing = [n for n in named if not any((top / n).exists() for top in (ROOT, ROOT / "alexnet"))]
    assert named and not missing


@pytest.mark.parametrize(
    ("page", "word"), [("python", "fit("), ("strategies", "fit("), ("architecture", "Callback")]
)
def test_the_python_examples_train(page, word, tmp_path, monkeypatch, forked_ranks, capsys):
    text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
    (code,) = (each for each in re.findall(r"(?s)```python\n(.*?)```", text) if word in each)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("alexnet.configure", lambda *keys: configure(*keys, *SMALL))
    exec(code, {})
    assert list(tmp_path.glob("runs/*/metrics.json")) or "top1_error" in capsys.readouterr().out
