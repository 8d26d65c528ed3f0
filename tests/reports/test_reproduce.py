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
from scipy.stats import ttest_ind

from alexnet import configure
from alexnet.config import cli
from alexnet.errors import Diverged
from alexnet.reports.claims.claim import IMAGES, gain_interval, load_claims
from alexnet.reports.claims.report import claims_table
from alexnet.reproduce import ReproduceConfig, Roots, _seconds_left, plan
from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.data.layout import pictures
from tests.support import count_steps, running, wait_until

CLAIMS = load_claims()
MARKUP = "<img src=x onerror=alert(1)> & <b>"


def judge(name, *runs, cut=None, average=None, **changes):
    """Each run is a list of its seeds' top-1 errors, or of the results that differ from these."""
    claim = CLAIMS[name]
    train, val = claim.images or IMAGES[claim.data]
    whole = {"batch_size": 128, "val_images": val, "data": "some images", "top5_error": 18.0}
    whole |= {"history": [{"step": train // 128, "epoch": 1}], **changes}
    results = [
        [whole | (each if isinstance(each, dict) else {"top1_error": each}) for each in seeds]
        for seeds in runs
    ]
    return claim.judge(dict(zip(claim.runs, results, strict=False)), average, cut)


def falling(*errors):
    epochs = enumerate(errors, start=1)
    return [{"history": [{"step": 390 * n, "epoch": n, "train_top1_error": e} for n, e in epochs]}]


def with_losses(*losses):
    return [{"losses": losses, "steps": len(losses)}]


@pytest.mark.parametrize(
    ("name", "runs", "verdict", "ours"),
    [
        ("cifar_quick", [[26.8, 26.0, 26.5]], "reproduced", "26.4 ± 0.4% error"),
        ("cifar_quick", [[26.0, 28.2]], "not reproduced", "27.1 ± 1.6% error"),
        ("imagenet", [[41.0]], "reproduced", "41.0% top-1 and 18.0% top-5 error"),
        ("imagenet", [[{"top1_error": 41.0, "top5_error": 20.0}]], "not reproduced", "20.0%"),
        ("crops", [[30, 31, 30.5], [37, 38, 37.5]], "reproduced", "30.5 ± 0.5% error against 37.5"),
        ("crops", [[37, 38, 37.5], [30, 31, 30.5]], "not reproduced", "37.5"),
        ("crops", [[30, 33, 31], [31, 34, 33]], "too short to tell", "31.3"),
        ("crops", [[10], [50]], "too short to tell", "10.0% error against 50.0%"),
        ("crops", [[30, 30], [30, 30]], "not reproduced", "30.0"),
        # The gain may be above 0, but it is clearly less than the published point.
        ("colour_noise", [[30, 30.1, 30.2], [30, 30.1, 30.2]], "not reproduced", "30.1"),
        ("crossings", [[30.3, 30.4, 30.5], [30, 30.1, 30.2]], "reproduced", "30.4"),
        ("crossings", [[33.3, 33.4, 33.5], [30, 30.1, 30.2]], "not reproduced", "33.4"),
        ("strategies", [with_losses(2, 1), with_losses(2, 1 + 1e-13)], "reproduced", "1e-13"),
        ("strategies", [with_losses(2, 1), with_losses(2, 1 + 1e-6)], "not reproduced", "1e-06"),
    ],
)
def test_whole_runs_are_judged_by_their_claims_rule(name, runs, verdict, ours):
    found = judge(name, *runs)
    assert found.verdict == verdict and ours in found.ours


def test_the_interval_of_a_gain_is_welchs():
    first, second = [30.1, 31.9, 30.4], [33.0, 38.5, 35.2]
    expected = ttest_ind(second, first, equal_var=False).confidence_interval()
    assert gain_interval(first, second) == pytest.approx(tuple(expected))


def test_an_average_must_beat_its_best_net():
    verdicts = [
        judge("ensemble", [30, 32], average=average).verdict
        for average in ({"top1_error": 29}, {"top1_error": 30.5}, None)
    ]
    assert verdicts == ["reproduced", "not reproduced", "too short to tell"]


@pytest.mark.parametrize(
    ("relu", "tanh", "verdict", "ours"),
    [
        ([30, 20], [50] * 8 + [25], "reproduced", "6.0 times as fast: 1.5 epochs against 9.0"),
        ([30, 20], [50, 40, 25], "not reproduced", "2.0 times as fast"),
        ([30, 20], [50] * 9, "reproduced", "Over 6.0 times"),
        ([30, 20], [50] * 3, "too short to tell", "Over 2.0 times"),
        ([30, 26], [50] * 9, "too short to tell", "not reached"),
    ],
)
def test_figure_1_compares_each_activations_best_rate(relu, tanh, verdict, ours):
    poor = falling(90, 90)
    found = judge("figure1", poor, falling(*relu), poor, poor, poor, falling(*tanh))
    assert found.verdict == verdict and ours in found.ours


@pytest.mark.parametrize(
    "shortened",
    [{"cut": "train.epochs=4"}, {"val_images": 5000}, {"history": [{"step": 351, "epoch": 1}]}],
)
@pytest.mark.parametrize("error", [5, 90])
def test_a_cut_schedule_or_a_subset_is_too_short_to_tell_whatever_its_error(shortened, error):
    assert judge("cifar_local", [error], **shortened).verdict == "too short to tell"


def test_no_claim_shows_an_imagenet_photograph():
    assert {claim.data for claim in CLAIMS.values() if 4 in claim.figures} == {"cifar10"}


def planned(folder, budget, claims=None, precision="auto", **roots):
    roots = Roots(**{key: roots.get(key) for key in ("cifar10", "imagenette", "imagenet")})
    return plan(ReproduceConfig(budget, folder, claims, None, roots, "auto", precision, "png"))


def test_the_precision_reaches_every_claim_that_does_not_set_its_own(tmp_path):
    trials = planned(tmp_path, "full", ["cifar_quick", "strategies"], precision="fp16")
    runs = [next(iter(each.runs.values()))[0] for each in trials]
    assert [each.config.precision for each in runs] == ["fp16", "fp64"]
    assert "precision=fp16" in runs[0].command


def test_without_ranks_only_the_claim_that_needs_them_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr("alexnet.reproduce.IS_POSIX", False)
    quick, strategies = planned(tmp_path, "full", ["cifar_quick", "strategies"])
    assert quick.runs and not strategies.runs and strategies.finding.verdict == "not run"


def test_the_time_left_counts_the_steps_that_are_done(tmp_path):
    (trial,) = planned(tmp_path, "full", ["cifar_local"])
    config, speed = trial.runs["cifar_local"][0].config, {"training": 1000, "inference": 1e9}
    assert _seconds_left(config, trial.claim, speed) == pytest.approx(160 * 50, rel=1e-3)
    (folder := tmp_path / "full/cifar_local/seed-0").mkdir(parents=True)
    (folder / "steps.jsonl").write_text("{}\n" * 40 * 390)
    assert _seconds_left(config, trial.claim, speed) == pytest.approx(120 * 50, rel=1e-2)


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
    assert dropout["ours"].startswith(f"{np.mean(errors):.1f} ± {np.std(errors, ddof=1):.1f}%")
    assert dropout["ours"] in claims_table(record["claims"]).splitlines()[2]
    page = (tmp_path / "out/report.html").read_text()
    assert MARKUP not in page and html.escape(MARKUP) in page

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
        for trial in planned(tmp_path, budget, cifar10=images, imagenet=images):
            assert trial.runs and bool(trial.cut) == (
                budget == "smoke" or (budget == "hour" and bool(trial.claim.hour))
            )
            for run in (run for seeds in trial.runs.values() for run in seeds):
                configs[run.config.run_dir].add(repr(run.config))
                assert ("/full/" in run.config.run_dir) == (not trial.cut)
    assert {len(each) for each in configs.values()} == {1}


@pytest.mark.slow
def test_the_true_ablation_adds_only_the_lrn_of_the_authors_net(tmp_path):
    (trial,) = planned(tmp_path, "full", ["cifar_lrn_alone"])
    added, control = (seeds[0].config for seeds in trial.runs.values())
    authors = configure("experiment=cifar_local_lrn", "model.layers.local3.width=32").model
    assert added.model == replace(authors, name="cifar_local")
    assert (added.recipe, added.train) == (control.recipe, control.train)


def smoke(images, folder):
    """These claims draw all of the report's figures."""
    claims = "claims=[cifar_quick,figure1,ensemble,strategies,imagenet]"
    roots = [cli.override(f"roots.{name}", images) for name in ("cifar10", "imagenet")]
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


INSPECT = """
<script>
onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    page.querySelectorAll("details").forEach(each => each.open = true);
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
        assert found["verdicts"] == ["too short to tell"] * 5
        assert found["links"] == [True] * 5
        assert found["pictures"] == [True] * 10  # 4 for the figures, the timeline, and 5 of curves
        assert MARKUP in found["text"] and "no whole run" in found["text"]


def test_the_table_of_our_results_is_that_of_their_records():
    table = runpy.run_path(str(ROOT / "scripts/publish_results.py"))["table_of_results"]()
    assert "CIFAR-10" in table and table in (ROOT / "results/README.md").read_text("utf-8")


def test_other_images_never_stand_for_a_claim_s_data(tmp_path):
    for split in ("train", "test"):
        pictures(tmp_path / "patches", f"{split}/{{c}}/{{n}}.png", list("abcdefghij"))
    words = "reproduce", "claims=[cifar_quick]", "roots.cifar10=patches", "run_dir=out"
    assert "is not CIFAR-10" in run_here(tmp_path, *words, succeeds=False).stderr
    assert not list(tmp_path.rglob("*.pt"))
