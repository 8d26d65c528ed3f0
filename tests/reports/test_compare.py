import csv
import json
import re
import shutil
import statistics

import pytest
import torch
from PIL import Image

from alexnet import configure
from alexnet.errors import UserError
from alexnet.parallel.stopwatch import PHASES
from alexnet.reports.strategies.comparison import Comparison, plan_comparison, run_comparison
from alexnet.reports.strategies.report import write_report
from alexnet.reports.tables import table
from alexnet.runs.folder import RunFolder
from alexnet.system.machine import usable_cores
from tests.commands.here import run_here
from tests.support import SMALL, read_checkpoint


@pytest.mark.slow
def test_compare_reports_what_the_runs_did(tmp_path, run_command):
    strategies = "strategies=[single,split,data,hybrid]"
    text = run_command("compare", *SMALL, "precision=fp64", strategies, "run_dir=out").stdout
    assert "synthetic" in text
    out = tmp_path / "out"
    runs = {run["parallel"]: run for run in json.loads((out / "comparison.json").read_text())}

    # The traffic, from the sizes alone: 16 images, 8 bytes a value, 2 ranks.
    sizes = {name: each.numel() for name, each in read_checkpoint(out / "single")["model"].items()}
    kernels = sum(size for name, size in sizes.items() if name.startswith("conv"))
    conv3_inputs, classifier = 16 * 12 * 3 * 3, 16 * (8 + 32 + 10)
    assert {name: run["bytes_sent_per_step"] / 8 for name, run in runs.items()} == {
        "single": 0,
        "split": conv3_inputs + classifier,
        "data": sum(sizes.values()),
        "hybrid": kernels + classifier,
    }
    for name, run in runs.items():
        assert run["loss_difference"] < 1e-9
        assert run["peak_memory_bytes"] > 0
        # Each rank has all ten of fc8's biases.
        halved = {"split": sum(sizes.values()), "hybrid": sum(sizes.values()) - kernels}.get(
            name, 10
        )
        assert run["weight_bytes"] / 8 == sum(sizes.values()) - (halved - 10) / 2
        assert run["activation_bytes"] / runs["single"]["activation_bytes"] == pytest.approx(
            1 / run["world_size"], rel=0.01
        )
        assert run["cores_per_rank"] == (1 if usable_cores() > 1 else None)
        assert (run["step_ms"]["communication"] > 0) == (name != "single")
        assert sum(run["step_ms"].values()) == pytest.approx(16_000 / run["images_per_second"])
    rows = csv.DictReader((out / "comparison.csv").read_text().splitlines())
    assert [row["Strategy"] for row in rows] == list(runs)
    for name in ("curves.png", "costs.png", "timeline.png"):
        assert name in (out / "comparison.md").read_text()
        Image.open(out / name).verify()


def test_a_strategy_that_cannot_run_is_refused_before_any_trains(tmp_path):
    result = run_here(tmp_path, "compare", *SMALL, "model.columns=1", "run_dir=out", succeeds=False)
    assert "has one column" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("other", ["precision=fp64", "recipe.lr=0.002", "data.subset_seed=1"])
def test_a_folder_s_unlike_run_is_not_set_beside_new_ones(small_run, tmp_path, other):
    shutil.copytree(small_run, tmp_path / "single")
    configs = plan_comparison(configure(*SMALL, other), Comparison(["single", "data"]), tmp_path)
    with pytest.raises(UserError, match=f"{other.partition('=')[0]}: was"):
        run_comparison(configs)
    assert not (tmp_path / "data").exists()


@pytest.mark.slow
def test_compare_over_numbers_of_ranks(tmp_path, forked_ranks, caplog):
    config = configure(*SMALL, "precision=fp64", "train.max_steps=3")
    comparison = Comparison(["data", "pipeline", "auto"], ranks=[4, 1, 3, 2])
    runs = run_comparison(plan_comparison(config, comparison, tmp_path))
    found = [(run["parallel"], run["world_size"]) for run in runs]
    assert found[:6] == [
        ("single", 1),
        *(("data", n) for n in (2, 3, 4)),
        ("pipeline", 2),
        ("pipeline", 4),
    ]
    assert len(set(found)) == len(found)  # on 3 ranks, auto can only repeat data
    assert "Leaving out pipeline on 3 ranks" in caplog.text
    assert all(run["loss_difference"] < 1e-9 for run in runs)
    assert all(0 < run["idle_share"] < 1 for run in runs[1:])
    assert "under data on 4 ranks" in " ".join(write_report(runs, tmp_path).split())
    report = (tmp_path / "comparison.md").read_text()
    assert (
        "pipeline on 2 replicas × 2 stages, cut after conv1" in report and "scaling.png" in report
    )
    Image.open(tmp_path / "scaling.png").verify()


@pytest.mark.parametrize(
    ("strategies", "ranks", "message"),
    [
        (["split"], [2, 3], "not 3"),
        (["data", "split"], [3], "not 3"),
        (["single"], [1, 2], "Add strategies"),
        (["data"], [], "ranks is empty"),
    ],
)
def test_a_strategy_or_number_left_without_a_run_is_refused(tmp_path, strategies, ranks, message):
    with pytest.raises(UserError, match=message):
        plan_comparison(configure(*SMALL), Comparison(strategies, ranks), tmp_path)


def test_each_strategy_is_planned_on_each_link_and_single_once(tmp_path):
    comparison = Comparison(["single", "split"], links=[0.1, 1], seeds=[3])
    configs = plan_comparison(configure(*SMALL), comparison, tmp_path)
    assert [(each.run_dir, each.parallel.link, each.seed) for each in configs] == [
        (f"{tmp_path}/seed-3/single", None, 3),
        (f"{tmp_path}/seed-3/split-link-0.1", 0.1, 3),
        (f"{tmp_path}/seed-3/split-link-1", 1, 3),
    ]


@pytest.mark.slow
def test_compare_over_links_changes_no_loss_and_tells_the_cost(tmp_path, forked_ranks):
    keys = "strategies=[split]", "links=[0.01,1]", "parallel.cores_per_rank=null", "run_dir=out"
    text = run_here(tmp_path, "compare", *SMALL, *keys, "train.max_steps=4").stdout
    slow, fast = json.loads((tmp_path / "out/comparison.json").read_text())
    assert (slow["link"], fast["link"]) == (0.01, 1) and slow["losses"] == fast["losses"]
    assert slow["sending_ms"] >= 1000 * 8 * slow["bytes_sent_per_step"] / 0.01e9
    assert "emulated" in text and "the whole comparison would take" in " ".join(text.split())
    Image.open(tmp_path / "out/links.png").verify()


@pytest.fixture
def made_up(small_run):
    """A real run's results, as if a step computed for so long and then sent so many bits."""

    def run(strategy, link, computing, gigabits):
        sending = gigabits / link if link else 0
        spans = [{"start": 0, "end": computing, "phase": "backward", "layer": "fc6"}]
        wait = {"start": computing, "end": computing + sending, "layer": "fc6"}
        sends = [wait | {"what": "weight gradients", "bytes": gigabits * 1e9 / 8}] * bool(link)
        rank = {"computing": [*spans, wait | {"phase": "communication"}], "sending": sends}
        return RunFolder(small_run).results() | {
            **{"parallel": strategy, "link": link, "world_size": 2 if link else 1, "seed": 0},
            **{"images_per_second": 16 / (computing + sending), "sending_ms": 1000 * sending},
            **{"timeline": [rank] * (2 if link else 1), "planned_steps": 3600},
            "step_ms": dict.fromkeys(PHASES, 0)
            | {"backward": 1000 * computing, "communication": 1000 * sending},
            "validation_seconds": 0,
        }

    return run


def test_the_report_marks_where_the_fastest_strategy_changes(made_up, tmp_path, drawn):
    # split ties with single where 2 = 1.5 + 0.1 / link, and with data where 0.5 = 1.5 / link.
    runs = [made_up("single", None, 2, 0)]
    for strategy, *costs in (("split", 1.5, 0.1), ("data", 1, 1.6)):
        runs += [made_up(strategy, link, *costs) for link in (0.1, 1, 10)]
    text = " ".join(write_report(runs, tmp_path).split())
    assert (
        "the fastest is single, then split on 2 ranks from about 0.2 Gbit/s, "
        "then data on 2 ranks from about 3 Gbit/s." in text
    )
    (axes,) = next(f.axes for f, _ in drawn if "Emulated" in f.axes[0].get_xlabel())
    marks = [line.get_xdata()[0] for line in axes.lines if line.get_linestyle() == ":"]
    assert marks == pytest.approx([0.2, 3], rel=0.01)
    assert len(drawn) == 4 and all("emulated" in caption for _, caption in drawn)


def test_the_timeline_has_two_lanes_a_rank_and_a_trial_tells_the_hours(made_up, tmp_path, drawn):
    text = write_report([made_up("single", None, 2, 0), made_up("data", 1, 1, 1.6)], tmp_path)
    _overview, single, data = next(f.axes for f, caption in drawn if "In red" in caption)
    assert [each.get_text() for each in single.get_yticklabels()] == ["rank 0 computes"]
    assert [each.get_text() for each in data.get_yticklabels()] == [
        f"rank {rank} {does}" for rank in (0, 1) for does in ("computes", "sends")
    ]
    assert {"fc6", " fc6: 200 MB"} <= {each.get_text() for each in data.texts}
    bars = [(bar.get_x(), bar.get_width()) for bar in data.patches[:3]]
    assert bars == [(0, 1000), (1000, 1600), (1000, 1600)]
    # 3,600 steps of 2 seconds, and as many of 2.6.
    rows = csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines())
    assert [float(row["Whole run, hours"]) for row in rows] == [2, 2.6]
    assert "the whole comparison would take about 4.6 hours" in " ".join(text.split())


@pytest.mark.parametrize(
    ("split", "data", "finding"),
    [
        (1, 1.6, "fastest is split, at 2.00 times the speed of single, mainly because a rank "),
        (1, 1.6, "spends 1,000.0 ms of a step computing instead of 2,000.0 ms"),
        (1.02, 1, "fastest is data (with split within 5%)"),
        (1.95, 3, "No strategy is clearly the fastest"),
        (4, 3, "fastest is single, at 1.50 times the speed of data"),
    ],
)
def test_the_findings_follow_the_speeds(made_up, tmp_path, drawn, split, data, finding):
    times = {"single": 2, "split": split, "data": data}
    runs = [made_up(name, None, seconds, 0) for name, seconds in times.items()]
    assert finding in " ".join(write_report(runs, tmp_path).split())


def test_the_report_tells_a_disagreement_and_leaves_out_what_says_nothing(made_up, tmp_path, drawn):
    single, data = (made_up(name, None, 1, 0) | {"classes": 5} for name in ("single", "data"))
    assert write_report([single, data], tmp_path).startswith("The strategies agree")
    report = (tmp_path / "comparison.md").read_text()
    assert "Top-5" not in report and "GTX" not in report and len(drawn[0][0].axes) == 2
    data |= {"losses": [1.01 * each for each in data["losses"]], "peak_memory_bytes": 4e9}
    assert write_report([single, data], tmp_path).startswith("The strategies do not agree")
    assert "GTX" in (tmp_path / "comparison.md").read_text()


def test_with_one_gpu_the_comparison_runs_on_the_cpu_and_says_so(tmp_path, monkeypatch, caplog):
    config = configure("experiment=first")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    runs = plan_comparison(config, Comparison(["single", "split", "data"]), tmp_path)
    assert [each.device for each in runs] == ["cpu"] * 3 and "runs on the CPU" in caplog.text
    assert plan_comparison(config, Comparison(["single"]), tmp_path)[0].device == "auto"


def test_users_text_stays_text():
    rows = [{"name": '=1+1,"x"', "error": -1.5}]
    assert list(csv.reader(table(rows, "csv").splitlines()))[1] == ['\'=1+1,"x"', "-1.5"]
    assert r"a\|b \<i> \_c\_ d_e" in table([{"name": "a|b\n<i> _c_ d_e"}], "markdown")


@pytest.mark.slow
def test_each_strategy_gets_its_mean_and_spread_over_seeds(tmp_path, forked_ranks):
    short = [*SMALL, "precision=fp64", "data.train_per_class=32", "train.epochs=2"]
    short += ["strategies=[single,split]", "parallel.cores_per_rank=null"]
    text = run_here(tmp_path, "compare", *short, "seeds=[0,1,2]", "run_dir=out").stdout
    rows = list(csv.DictReader((tmp_path / "out/comparison.csv").read_text().splitlines()))
    assert [row["Strategy"] for row in rows] == ["single", "split"]
    for row in rows:
        paths = tmp_path.glob(f"out/seed-*/{row['Strategy']}/metrics.json")
        errors = [json.loads(path.read_text())["top5_error"] for path in paths]
        assert len(errors) == 3 and len(set(errors)) > 1
        mean, spread = f"{statistics.mean(errors):.2f}", f"{statistics.stdev(errors):.2f}"
        assert (row["Top-5 error %"], row["Top-5 error %, standard deviation"]) == (mean, spread)
        assert f"{mean} ± {spread}" in text
        assert float(row["Loss difference, 20 steps"]) < 1e-9  # from single's with the same seed
    assert float(re.search(r"differ by at most (\S+), ", text)[1]) < 1e-9
