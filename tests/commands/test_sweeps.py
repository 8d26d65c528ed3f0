import csv
import json
import signal
import statistics

import pytest

from tests.support import (
    SMALL,
    assert_same_run,
    count_steps,
    descendants,
    running,
    train_small,
    wait_until,
)


def finished(sweep):
    return {path.parent: json.loads(path.read_text()) for path in sweep.glob("*/metrics.json")}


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
    assert "parallel.name=split" in table and "±" in table and "synthetic" in table
    rows = list(csv.DictReader((tmp_path / "grid" / "sweep.csv").read_text().splitlines()))
    assert [row["runs"] for row in rows] == ["2"] * 3
    (row,) = (row for row in rows if row["settings"] == "model.columns=1")
    errors = [metrics["top1_error"] for run, metrics in runs.items() if "columns=1" in run.name]
    assert float(row["top1_error_mean"]) == pytest.approx(statistics.mean(errors))
    assert float(row["top1_error_std"]) == pytest.approx(statistics.stdev(errors))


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


def test_optuna_minimises_the_error_and_outlives_a_failing_trial(tmp_path, run_command):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=search", "hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.seed=0"]
    space = ["recipe.lr=tag(log,interval(0.0001,0.003))", "model.dropout=choice(0.2,1.5)"]
    fixed = [each for each in SMALL if not each.startswith(("recipe.lr", "model.widths"))]
    run_command("train", "-m", *fixed, "train.epochs=1", *search, *space, "run_dir=search")
    errors = [metrics["top1_error"] for metrics in finished(tmp_path / "search").values()]
    assert 0 < len(errors) < 6
    assert (
        f"best_value: {min(errors)}" in (tmp_path / "search/optimization_results.yaml").read_text()
    )
