"""The rules that judge the claims, and our own report's verdicts."""

import json

import pytest
from scipy.stats import ttest_ind

from alexnet.reports.claims.claim import load_claims
from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.reports.claims.report import claims_table
from alexnet.reports.claims.rules import Finding, gain_interval
from tests.conftest import ROOT

CLAIMS = load_claims()


def judge(name, *runs, cut=None, average=None, **changes):
    """Each run is a list of its seeds' top-1 errors, or of the results that differ from these."""
    claim = CLAIMS[name]
    train, val = claim.images or IMAGE_SETS[claim.data].counts
    whole = {"batch_size": 128, "val_images": val, "data": "some images", "top5_error": 18.0}
    whole |= {"views": 1, "history": [{"step": train // 128, "epoch": 1}], **changes}
    results = [
        [whole | (each if isinstance(each, dict) else {"top1_error": each}) for each in seeds]
        for seeds in runs
    ]
    named = zip(claim.runs.items(), results, strict=False)
    runs = [{"name": key, "title": run.title, "seeds": seeds} for (key, run), seeds in named]
    return claim.judge(runs, average, cut)


def falling(*errors):
    epochs = enumerate(errors, start=1)
    return [{"history": [{"step": 390 * n, "epoch": n, "train_top1_error": e} for n, e in epochs]}]


def with_losses(*losses):
    return [{"first_losses": losses}]


def with_gaps(*gaps):
    """Either column may be the grey one."""
    return [{"colour_shares": [0.1, 0.1 + gap][:: (-1) ** n]} for n, gap in enumerate(gaps)]


@pytest.mark.parametrize(
    ("name", "runs", "verdict", "ours"),
    [
        ("cifar_quick", [[26.8, 26.0, 26.5]], "reproduced", "26.4 ± 0.4% error"),
        ("cifar_quick", [[26.0, 28.2]], "not reproduced", "27.1 ± 1.6% error"),
        ("imagenet", [[41.0]], "reproduced", "41.0% top-1 and 18.0% top-5 error"),
        ("imagenet", [[{"top1_error": 41.0, "top5_error": 20.0}]], "not reproduced", "20.0%"),
        ("crops", [[30, 31, 30.5], [37, 38, 37.5]], "reproduced", "crops and mirrors: 37.5"),
        ("crops", [[37, 38, 37.5], [30, 31, 30.5]], "not reproduced", "37.5"),
        ("crops", [[30, 33, 31], [31, 34, 33]], "inconclusive", "31.3"),
        ("crops", [[10], [50]], "inconclusive", "mirrors: 10.0% error on 1 view"),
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


@pytest.mark.parametrize(
    ("gaps", "control", "verdict"),
    [
        ([0.3, 0.4, 0.35], [0.1, 0.0, 0.05], "reproduced"),
        ([0.5] * 6 + [0.04], [0.1, 0.0] * 3 + [0.05], "not reproduced"),  # not in every run
        ([0.1, 0.5, 0.15], [0.1, 0.0, 0.05], "inconclusive"),
        ([0.5], [0.0], "inconclusive"),
    ],
)
def test_the_columns_must_specialise_in_every_run_and_beyond_luck(gaps, control, verdict):
    assert judge("specialisation", with_gaps(*gaps), with_gaps(*control)).verdict == verdict


def test_an_error_on_ten_views_comes_with_that_on_one():
    history = [{"step": 390, "epoch": 1, "top1_error": 14.6}]
    found = judge("cifar_local", [11.8], views=10, history=history)
    assert found.ours == "11.8% error on 10 views, and 14.6% top-1 error on 1 view"


def test_the_interval_of_a_gain_is_welchs():
    first, second = [30.1, 31.9, 30.4], [33.0, 38.5, 35.2]
    expected = ttest_ind(second, first, equal_var=False).confidence_interval()
    assert gain_interval(first, second) == pytest.approx(tuple(expected))


def test_an_average_must_beat_its_best_net():
    verdicts = [
        judge("ensemble", [30, 32], average=average).verdict
        for average in ({"top1_error": 29}, {"top1_error": 30.5}, None)
    ]
    assert verdicts == ["reproduced", "not reproduced", "inconclusive"]


@pytest.mark.parametrize(
    ("relu", "tanh", "verdict", "ours"),
    [
        ([30, 20], [50] * 8 + [25], "reproduced", "6.0 times as fast. ReLU, rate 0.002: 1.5"),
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


def test_our_verdicts_follow_from_their_record_and_stand_in_the_results():
    entries = json.loads((ROOT / "results/report/report.json").read_text("utf-8"))["claims"]
    assert [each["name"] for each in entries] == list(CLAIMS)
    judged = [each for each in entries if each["runs"]]
    for entry in judged:
        found = CLAIMS[entry["name"]].judge(entry["runs"], entry["average"], entry["cut"])
        assert found == Finding(entry["ours"], entry["verdict"], entry["reason"])
    assert judged and claims_table(entries) in (ROOT / "results/README.md").read_text("utf-8")
