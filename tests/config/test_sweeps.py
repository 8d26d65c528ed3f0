import csv
import json
import re
import shutil
import signal
import statistics
from itertools import product

import numpy as np
import pytest
from PIL import Image

from tests.commands.here import run_here
from tests.conftest import ROOT
from tests.support import (
    SMALL,
    assert_same_run,
    count_steps,
    descendants,
    read_losses,
    running,
    train_small,
    wait_until,
)


def finished(sweep):
    return {path.parent: json.loads(path.read_text()) for path in sweep.glob("*/metrics.json")}


@pytest.mark.slow
def test_a_grid_outlives_a_failing_job_resumes_and_is_tabulated(tmp_path, run_command, small_run):
    # One column cannot be split, so the two jobs that come second fail.
    grid = ["-m", *SMALL, "model.columns=1,2", "parallel=single,split", "seed=0,1", "run_dir=grid"]
    assert run_command("train", *grid, succeeds=False).stderr.count("has one column") >= 2
    runs = finished(tmp_path / "grid")
    assert len(runs) == 6

    (broken,) = (tmp_path / "grid").glob("*columns=2*single*seed=0*")
    (broken / "previous.pt").replace(broken / "last.pt")
    written = {run: (run / "last.pt").stat().st_mtime_ns for run in runs}
    run_command("train", *grid, succeeds=False)
    assert [run for run in runs if (run / "last.pt").stat().st_mtime_ns != written[run]] == [broken]
    assert_same_run(broken, small_run, tolerance=0)

    nets = ",".join(f"{run}/last.pt" for run in runs)  # unquoted, with their = and commas
    run_command("evaluate", f"checkpoint=[{nets}]", "data.val_per_class=3", "run_dir=all")
    assert json.loads((tmp_path / "all" / "metrics.json").read_text())["nets"] == 6

    table = run_command("compare", "sweep=grid").stdout
    assert "parallel.name" in table and "±" in table and "synthetic" in table
    rows = list(csv.DictReader((tmp_path / "grid" / "sweep.csv").read_text().splitlines()))
    assert [row["runs"] for row in rows] == ["2", "2", "2", "0"]  # the last one failed
    (row,) = (row for row in rows if (row["model.columns"], row["runs"]) == ("1", "2"))
    errors = [metrics["top1_error"] for run, metrics in runs.items() if "columns=1" in run.name]
    assert float(row["top1_error_mean"]) == pytest.approx(statistics.mean(errors))
    assert float(row["top1_error_std"]) == pytest.approx(statistics.stdev(errors))


@pytest.mark.slow
def test_submitit_runs_a_sweep_and_requeues_a_job_after_its_save(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    longer = ["data.train_per_class=32", "train.epochs=4"]
    sweep = ["-m", *SMALL, *longer, "seed=0,1", "hydra/launcher=submitit_local", "run_dir=sweep"]

    def under_way():
        return [run for run in tmp_path.glob("sweep/*seed=0*") if count_steps(run) >= 5]

    with running("-m", "alexnet.train", *sweep, cwd=tmp_path) as process:
        wait_until(under_way, process)
        (run,) = under_way()
        # The local executor's controller passes on the signal that SLURM sends before a time-out.
        for each in descendants(process):
            if any(str(run) in file.path for file in each.open_files()):
                each.send_signal(signal.SIGUSR2)
        output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    assert len(finished(tmp_path / "sweep")) == 2
    assert "Resuming after step" in (run / "train.log").read_text()
    train_small(tmp_path / "unbroken", *longer)
    assert_same_run(run, tmp_path / "unbroken", tolerance=0)


@pytest.mark.slow
def test_optuna_minimises_the_error_and_outlives_a_failing_trial(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=search", "hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.seed=0"]
    space = ["recipe.lr=tag(log,interval(0.0001,0.003))", "model.dropout=choice(0.2,1.5)"]
    fixed = [each for each in SMALL if not each.startswith(("recipe.lr", "model.widths"))]
    run_here(tmp_path, "train", "-m", *fixed, "train.epochs=1", *search, *space, "run_dir=search")
    errors = [metrics["top1_error"] for metrics in finished(tmp_path / "search").values()]
    assert 0 < len(errors) < 6
    assert (
        f"best_value: {min(errors)}" in (tmp_path / "search/optimization_results.yaml").read_text()
    )


def test_a_stored_search_goes_on(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    study = {"storage": "sqlite:///study.db", "study_name": "rates", "n_trials": 1}
    search = ["hydra/sweeper=search", *(f"hydra.sweeper.{k}={each}" for k, each in study.items())]
    search += ["recipe.momentum=interval(0.1,0.9)", "train.max_steps=1", "run_dir=search"]
    for _ in range(2):
        run_here(tmp_path, "train", "-m", *SMALL, *search)
    assert len(finished(tmp_path / "search")) == 2


def test_a_search_on_a_test_split_is_refused_before_any_trial(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    draws = np.random.default_rng(0)
    for split, name, number in product(("train", "test"), "ab", range(8)):
        (folder := tmp_path / "set" / split / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draws.integers(0, 256, (9, 9, 3), np.uint8)).save(folder / f"{number}.png")
    data = "model=tiny", "data=folder", "data.root=set", "data.val=test"
    search = "hydra/sweeper=search", "recipe.momentum=interval(0.1,0.9)", "run_dir=search"
    said = run_here(tmp_path, "train", "-m", *data, *search, succeeds=False).stderr
    assert "test split" in said and not list(tmp_path.rglob("config.yaml"))


def test_a_sweep_finds_a_release_s_jobs_by_their_settings_and_grows(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/third-release/sweep.tar.gz", tmp_path)
    trials = {run: read_losses(run) for run in finished(tmp_path / "sweep")}
    words = "train", "-m", *SMALL, "train.epochs=2", "run_dir=sweep"
    answer = run_here(tmp_path, *words, "seed=0,1,2", "data.workers=0").stdout
    runs = finished(tmp_path / "sweep")
    assert len(trials) == 2 and [each["steps"] for each in runs.values()] == [10] * 3
    assert all(read_losses(run)[:3] == losses for run, losses in trials.items())
    (new,) = runs.keys() - trials.keys()
    assert re.fullmatch(r"seed=2-\w{8}", new.name)
    assert "±" in answer and f"Its checkpoint is {tmp_path}/sweep/" in answer


def test_jobs_that_differ_only_in_an_incidental_key_stay_apart(tmp_path):
    run_here(tmp_path, "train", "-m", *SMALL, "train.max_steps=1,2", "run_dir=sweep")
    assert sorted(each["steps"] for each in finished(tmp_path / "sweep").values()) == [1, 2]


def test_a_key_needs_to_act_in_only_some_of_the_jobs(tmp_path):
    grid = "recipe.schedule=cosine,steps", "recipe.lr_drops=[1]", "train.max_steps=1"
    run_here(tmp_path, "train", "-m", *SMALL, *grid, "hydra.sweep.dir=sweep")
    assert len(finished(tmp_path / "sweep")) == 2
