import html
import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from alexnet import configure
from alexnet.config import cli
from alexnet.errors import Diverged
from alexnet.model.filters import colourfulness
from alexnet.reports.claims.claim import load_claims
from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.reports.claims.report import claims_table
from alexnet.reproduce import ReproduceConfig, Roots, _seconds_left, plan
from alexnet.runs.checkpoint import Checkpoint
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.data.layout import pictures
from tests.support import count_steps, running, wait_until

CLAIMS = load_claims()
MARKUP = "<img src=x onerror=alert(1)> & <b>"


def test_no_claim_shows_an_imagenet_photograph():
    assert {claim.data for claim in CLAIMS.values() if 4 in claim.figures} == {"cifar10"}


def planned(folder, budget, claims=None, precision="auto", **roots):
    roots = Roots(**{key: roots.get(key) for key in IMAGE_SETS})
    return plan(ReproduceConfig(budget, folder, claims, None, roots, "auto", precision, "png"))


def test_the_precision_reaches_every_claim_that_does_not_set_its_own(tmp_path):
    trials = planned(tmp_path, "full", ["cifar_quick", "strategies"], precision="fp16")
    runs = [each.seeds_of_first_run[0] for each in trials]
    assert [each.config.precision for each in runs] == ["fp16", "fp64"]
    assert "precision=fp16" in runs[0].command


def test_the_listed_commands_download_what_they_can(tmp_path):
    roots = {"cifar10": tmp_path, "mini_imagenet": tmp_path}
    quick, columns = planned(tmp_path, "full", ["cifar_quick", "specialisation"], **roots)
    assert quick.seeds_of_first_run[0].config.data.root == str(tmp_path)
    assert (
        quick.seeds_of_first_run[0].command
        == "alexnet train experiment=cifar_quick data=cifar10 seed=0"
    )
    assert quick.command == "alexnet reproduce budget=full 'claims=[cifar_quick]'"
    assert (
        str(tmp_path) in columns.command and str(tmp_path) in columns.seeds_of_first_run[0].command
    )


def test_without_ranks_only_the_claim_that_needs_them_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr("alexnet.reproduce.IS_POSIX", False)
    quick, strategies = planned(tmp_path, "full", ["cifar_quick", "strategies"])
    assert quick.planned and not strategies.planned and strategies.finding.verdict == "not run"


def test_the_time_left_counts_the_steps_that_are_done(tmp_path):
    (trial,) = planned(tmp_path, "full", ["cifar_local"])
    run, speed = trial.seeds_of_first_run[0], {"training": 1000, "inference": 1e9}
    assert _seconds_left(run, trial.claim, speed) == pytest.approx(160 * 50, rel=1e-3)
    (folder := tmp_path / "full/cifar_local/seed-0").mkdir(parents=True)
    (folder / "steps.jsonl").write_text("{}\n" * 40 * 390)
    assert _seconds_left(run, trial.claim, speed) == pytest.approx(120 * 50, rel=1e-2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("budget=day", "'smoke', 'hour' or 'full'"),
        ("claims=[figure9]", "claims=figure9 is not one of: cifar_quick, figure1"),
        ("seeds=[1,1]", "repeats a seed"),
        ("roots.cifar10=absent", "There is no roots.cifar10=absent"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(words, message, tmp_path):
    assert message in run_here(tmp_path, "reproduce", words, succeeds=False).stderr
    assert not list(tmp_path.iterdir())


def test_a_report_of_the_users_own_is_kept(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    words = "claims=[imagenet]", "run_dir=."
    assert "would be lost" in run_here(tmp_path, "reproduce", *words, succeeds=False).stderr
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Class folders, under a name that a page must show as text."""
    root, draws = tmp_path_factory.mktemp("images") / MARKUP, np.random.default_rng(0)
    for split, count in (("train", 8), ("test", 3)):
        for label in range(10):
            (folder := root / split / f"class{label}").mkdir(parents=True)
            for number in range(count):
                pixels = draws.integers(0, 256, (32, 32, 3), np.uint8)
                Image.fromarray(pixels).save(folder / f"{split}-{label}-{number}.png")
    return root


def test_a_report_has_the_runs_errors_and_stays_under_run_dir(images, tmp_path, drawn, monkeypatch):
    monkeypatch.setenv("ALEXNET_CACHE", str(tmp_path / "elsewhere"))
    words = "budget=smoke", "claims=[imagenet,dropout]", "seeds=[3,4]", f"roots.cifar10={images}"
    said = run_here(tmp_path, "reproduce", *words, "run_dir=out").stderr
    assert said.index("Expected time") < said.index("Training with")
    assert [each.name for each in tmp_path.iterdir()] == ["out"]

    record = json.loads((tmp_path / "out/report.json").read_text())
    dropout, imagenet = record["claims"]
    assert (dropout["verdict"], imagenet["verdict"]) == ("too short to tell", "not run")
    assert len(record["left_out"]) == len(CLAIMS) - 2
    paths = [tmp_path / f"out/smoke/dropout/seed-{seed}/metrics.json" for seed in (3, 4)]
    errors = [json.loads(each.read_text())["top1_error"] for each in paths]
    assert f"With dropout: {np.mean(errors):.1f} ± {np.std(errors, ddof=1):.1f}%" in dropout["ours"]
    assert dropout["ours"] in claims_table(record["claims"])
    assert dropout["setting"] == (
        "A stand-in net (cifar_quick) on other images than CIFAR-10's, for 2 epochs, from 2 seeds"
    )
    page = (tmp_path / "out/report.html").read_text()
    assert MARKUP not in page and html.escape(MARKUP) in page
    assert page.partition("Contents")[0].count("<li>") == len(CLAIMS)  # none of them ran whole

    # The command that the report lists is the run's own, so it finds that run finished.
    _, _, *keys = shlex.split(dropout["runs"][0]["seeds"][0]["command"])
    again = run_here(tmp_path, "train", *keys, "run_dir=out/smoke/dropout/seed-3")
    assert "not trained again" in again.stderr


def test_a_run_that_diverges_is_a_finding_and_the_report_is_written(tmp_path, monkeypatch):
    def diverge(config):
        raise Diverged("The loss is nan at step 3, so the run has stopped.\nLower recipe.lr.")

    monkeypatch.setattr("alexnet.reproduce.train", diverge)
    run_here(tmp_path, "reproduce", "budget=smoke", "claims=[cifar_quick]", "run_dir=.")
    (claim,) = json.loads((tmp_path / "report.json").read_text())["claims"]
    assert claim["verdict"] == "too short to tell" and "nan at step 3" in claim["reason"]


@pytest.mark.slow
def test_every_budgets_runs_compose_and_each_folder_holds_one_experiment(images, tmp_path):
    configs = defaultdict(set)
    for budget in ("smoke", "hour", "full"):
        for trial in planned(tmp_path, budget, **dict.fromkeys(IMAGE_SETS, images)):
            assert trial.planned and bool(trial.cut) == (
                budget == "smoke" or (budget == "hour" and bool(trial.claim.hour))
            )
            for run in (run for seeds in trial.planned.values() for run in seeds):
                configs[run.config.run_dir].add(repr(run.config))
                assert ("/full/" in run.config.run_dir) == (not trial.cut)
    assert {len(each) for each in configs.values()} == {1}


@pytest.mark.slow
def test_the_true_ablation_adds_only_the_lrn_of_the_authors_net(tmp_path):
    (trial,) = planned(tmp_path, "full", ["cifar_lrn_alone"])
    added, control = (seeds[0].config for seeds in trial.planned.values())
    authors = configure("experiment=cifar_local_lrn", "model.layers.local3.width=32").model
    assert added.model == replace(authors, name="cifar_local")
    assert (added.recipe, added.train) == (control.recipe, control.train)


# These draw all of the report's figures.
SMOKE_CLAIMS = ["cifar_quick", "figure1", "specialisation", "ensemble", "strategies", "imagenet"]


def smoke(images, folder):
    claims = f"claims=[{','.join(SMOKE_CLAIMS)}]"
    roots = [cli.override(f"roots.{e}", images) for e in ("cifar10", "mini_imagenet", "imagenet")]
    return "budget=smoke", claims, *roots, f"run_dir={folder}"


@pytest.fixture(scope="module")
def unbroken(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run_here(folder, "reproduce", *smoke(images, folder))
    return folder


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_report(images, unbroken, tmp_path, forked_ranks):
    run = tmp_path / "smoke/tanh-0.004/seed-0"
    with running("-m", "alexnet", "reproduce", *smoke(images, tmp_path)) as process:
        wait_until(lambda: (run / "last.pt").exists() and count_steps(run) > 5, process)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert not (tmp_path / "report.json").exists()
    assert "not trained again" in run_here(tmp_path, "reproduce", *smoke(images, tmp_path)).stderr

    def report(folder):
        timeline = r'<img [^>]*alt="One step of each strategy"[^>]*>'
        page, count = re.subn(timeline, "", (folder / "report.html").read_text())
        return count, (folder / "report.json").read_text(), page

    is_same = report(tmp_path) == report(unbroken)  # pytest would take minutes to show where not
    assert is_same


@pytest.mark.slow
def test_the_colour_shares_are_those_of_each_run_s_own_net(unbroken):
    claim = json.loads((unbroken / "report.json").read_text())["claims"][2]
    for run in claim["runs"]:
        conv1 = Checkpoint.load(unbroken / "smoke" / run["name"] / "seed-0").model["conv1.weight"]
        assert run["seeds"][0]["colour_shares"] == colourfulness(conv1, 2)
    assert len(claim["runs"]) == 2


INSPECT = """
<script>
onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    const {clientWidth, scrollWidth} = page.documentElement;
    return {
      overflow: scrollWidth - clientWidth,
      verdicts: all("#claims .verdict")
        .filter(each => each.getBoundingClientRect().right <= clientWidth)
        .map(each => each.textContent),
      pictures: all("img").map(each => each.naturalWidth > 0 && each.src.startsWith("data:")),
      links: all("[href]").map(each => !!page.getElementById(each.getAttribute("href").slice(1))),
      scripts: all("script").length,
      text: page.body.innerText,
    };
  });
  document.body.textContent = JSON.stringify(found);
};
</script>
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_report_shows_whole_in_a_wide_and_a_narrow_browser(unbroken, tmp_path):
    page = html.escape((unbroken / "report.html").read_text())
    frames = "".join(f'<iframe width={width} srcdoc="{page}"></iframe>' for width in (1280, 360))
    (tmp_path / "frames.html").write_text(f"<meta charset=utf-8>{INSPECT}{frames}")
    command = "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    command += " --disable-background-networking --disable-component-update --dump-dom"
    command += " --no-sandbox" * (os.geteuid() == 0)  # it does not start as root otherwise
    places = f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frames.html").as_uri()
    shown = subprocess.run(
        [*command.split(), *places], capture_output=True, text=True, timeout=120, check=True
    ).stdout
    wide, narrow = json.loads(html.unescape(re.search(r"(?s)<body>(.*)</body>", shown)[1]))
    for found in (wide, narrow):
        assert found["overflow"] == 0 and found["scripts"] == 0
        assert found["verdicts"] == [
            "too short to tell" if name in SMOKE_CLAIMS else "not run" for name in CLAIMS
        ]
        assert found["links"] and all(found["links"])
        assert found["pictures"] == [True] * 11  # 4 for the figures, the timeline, and 6 of curves
        assert MARKUP in found["text"] and "no whole run" in found["text"]


@pytest.mark.slow
def test_publishing_replaces_the_claims_that_ran_and_keeps_the_others(unbroken, tmp_path):
    publish = runpy.run_path(str(ROOT / "scripts/publish_results.py"))["publish"]
    shutil.copytree(ROOT / "results/report", tmp_path / "report")
    shutil.copy(ROOT / "results/README.md", tmp_path)
    with pytest.raises(SystemExit, match="has cut cifar_quick"):
        publish(unbroken, tmp_path)

    before = json.loads((tmp_path / "report/report.json").read_text("utf-8"))["claims"]
    new = before[0] | {"ours": "a new figure"}
    (tmp_path / "report.json").write_text(json.dumps({"claims": [new]}))
    publish(tmp_path, tmp_path)
    after = json.loads((tmp_path / "report/report.json").read_text("utf-8"))["claims"]
    assert after == [new, *before[1:]]
    for page in ("README.md", "report/report.html"):
        assert "a new figure" in (tmp_path / page).read_text("utf-8")


def test_other_images_never_stand_for_a_claim_s_data(tmp_path):
    for split in ("train", "test"):
        pictures(tmp_path / "patches", f"{split}/{{c}}/{{n}}.png", list("abcdefghij"))
    words = "reproduce", "claims=[cifar_quick]", "roots.cifar10=patches", "run_dir=out"
    assert "is not CIFAR-10" in run_here(tmp_path, *words, succeeds=False).stderr
    assert not list(tmp_path.rglob("*.pt"))
