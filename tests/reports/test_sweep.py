"""Tables and curves of runs that exist."""

import csv
import itertools
import json
import re
import shutil
import statistics

import numpy as np
import psutil
import pytest
import torch
import yaml

from alexnet.errors import UserError
from alexnet.reports import plots
from alexnet.reports.record import seconds_for_whole_run
from alexnet.reports.sweeps.report import report_runs, report_sweep
from alexnet.settings.fields import flatten
from tests.commands.here import run_here
from tests.support import SMALL, read_checkpoint, read_losses, train_small


def rows(folder):
    with (folder / "sweep.csv").open() as file:
        return {row.get("run"): row for row in csv.DictReader(file)}


@pytest.fixture
def add_run(small_run, tmp_path, drawn):
    """Put a copy of a real run into the test's folder, with other keys and results."""

    def add(name, keys, **metrics):
        folder = shutil.copytree(small_run, tmp_path / name)
        config = yaml.safe_load((folder / "config.yaml").read_text())
        for key, value in flatten(keys):
            *group, last = key.split(".")
            (config[group[0]] if group else config)[last] = value
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        stored = json.loads((folder / "metrics.json").read_text()) | metrics
        stored["history"][-1]["top1_error"] = stored["top1_error"]
        (folder / "metrics.json").write_text(json.dumps(stored))
        return folder

    return add


def read_table(folder):
    return list(csv.DictReader((folder / "sweep.csv").read_text().splitlines()))


def test_a_sweep_ends_in_a_ranking_the_best_checkpoint_and_bands(add_run, tmp_path, drawn, capsys):
    errors = {0.1: [50, 60], 0.01: [35, 25], 0.001: [20, 70]}
    for rate, seeds in errors.items():
        for seed, error in enumerate(seeds):
            add_run(f"{rate}-{seed}", {"recipe.lr": rate, "seed": seed}, top1_error=error)
    report_sweep(tmp_path, tmp_path)
    ranked = [(row["recipe.lr"], row["top1_error_mean"]) for row in read_table(tmp_path)]
    assert ranked == [("0.01", "30.0"), ("0.001", "45.0"), ("0.1", "55.0")]
    assert f"{tmp_path}/0.01-1/last.pt" in capsys.readouterr().out  # and not the luckiest seed
    figure, _ = drawn[0]
    legend = [each.get_text() for each in figure.legends[0].texts]
    assert legend == ["lr=0.01", "lr=0.001", "lr=0.1"]
    edge = figure.axes[1].collections[0].get_paths()[0].vertices
    spread = statistics.stdev(errors[0.01])
    assert np.unique(edge[edge[:, 0] == 5, 1]) == pytest.approx([30 - spread, 30 + spread])
    assert figure.axes[0].get_ylim()[0] > 1  # the axis fits the losses, which are near 2


def test_the_legend_lets_a_preset_s_name_stand_for_its_keys(add_run, tmp_path):
    add_run("a", {}, top1_error=1)
    add_run("b", {"recipe": {"name": "modern", "mixup": 0.2, "warmup": True}}, top1_error=2)
    report_sweep(tmp_path, tmp_path)
    first, second = read_table(tmp_path)
    assert (first["settings"], second["settings"]) == ("recipe.name=short", "recipe.name=modern")
    assert (first["recipe.mixup"], second["recipe.mixup"]) == ("0.0", "0.2")


@pytest.mark.parametrize("keys", [{"is_test_split": True}, {}])
def test_no_best_run_is_chosen_on_a_test_split(add_run, tmp_path, capsys, keys):
    path = add_run("a", {"data.name": "CIFAR10"}) / "metrics.json"
    metrics = json.loads(path.read_text())
    metrics.pop("is_test_split", None)  # a stored run may not say
    path.write_text(json.dumps(metrics | keys))
    report_sweep(tmp_path, tmp_path)
    said = capsys.readouterr().out
    assert "No best run" in said and ".pt" not in said


def test_only_runs_with_the_same_own_parts_are_seeds_of_one_experiment(add_run, tmp_path):
    parts = [{"loss": [1.0]}, {"loss": [1.0 + 1e-7]}, {"loss": [2.0]}, {"net": [1.0]}, {"loss": []}]
    for seed, fingerprints in enumerate(parts):
        add_run(f"run{seed}", {"seed": seed}, fingerprints=fingerprints, top1_error=seed)
    report_sweep(tmp_path, tmp_path)
    assert [(row["own loss"], row["own net"], row["runs"]) for row in read_table(tmp_path)] == [
        ("as in run0", "", "2"),
        ("as in run2", "", "1"),
        ("", "as in run3", "1"),
        ("", "", "1"),
    ]


def test_runs_of_fit_with_another_loss_are_no_further_seeds(tmp_path, drawn):
    for seed, smoothing in enumerate([0.1, 0.1, 0.3]):
        loss = torch.nn.CrossEntropyLoss(label_smoothing=smoothing)
        train_small(tmp_path / f"run{seed}", f"seed={seed}", "train.max_steps=1", loss=loss)
    report_sweep(tmp_path, tmp_path)
    counts = {row["settings"]: row["runs"] for row in read_table(tmp_path)}
    assert counts == {"own loss=as in run0": "2", "own loss=as in run2": "1"}


@pytest.mark.parametrize("difference", ["parts without fingerprints", "images", "steps"])
def test_what_no_key_shows_keeps_runs_apart_too(add_run, tmp_path, difference):
    for seed in (0, 1):
        folder = add_run(f"run{seed}", {"seed": seed}, fingerprints={})
        saved = read_checkpoint(folder)
        if difference == "images":
            metrics = json.loads((folder / "metrics.json").read_text())
            del metrics["images"]  # as a stored run does, it keeps them only in its checkpoint
            (folder / "metrics.json").write_text(json.dumps(metrics))
            saved["data"]["identity"] = str(seed)
        elif difference == "steps":
            metrics = json.loads((folder / "metrics.json").read_text())
            metrics |= {"steps": 5 + 5 * seed, "history": metrics["history"][: 1 + seed]}
            (folder / "metrics.json").write_text(json.dumps(metrics))
        else:
            saved |= {"own_parts": {"loss": "<lambda>"}, "fingerprints": {}}
        torch.save(saved, folder / "last.pt")
    report_sweep(tmp_path, tmp_path)
    assert [row["runs"] for row in read_table(tmp_path)] == ["1", "1"]


def test_the_time_of_a_whole_run_counts_its_steps_and_validations():
    trial = {"steps": 5, "batch_size": 10, "images_per_second": 20, "validation_seconds": 3}
    trial["history"] = [{"step": 5, "epoch": 0.05}]
    assert seconds_for_whole_run(trial | {"planned_steps": 400}) == 400 * 0.5 + 4 * 3
    assert seconds_for_whole_run(trial | {"planned_steps": 5}) is None


def test_the_curves_are_the_run_s_training_and_validation(small_run, tmp_path, drawn):
    report_runs([small_run], tmp_path)
    history = read_checkpoint(small_run)["history"]
    for key, axes in zip(("loss", "top1_error", "top5_error"), drawn[0][0].axes, strict=True):
        training, *_, validation = axes.lines
        assert validation.get_xydata().tolist() == [[each["epoch"], each[key]] for each in history]
        expected = [each.get(f"train_{key}") for each in history]
        assert list(training.get_ydata()) == (read_losses(small_run) if key == "loss" else expected)


def test_a_run_on_all_of_imagenet_is_drawn_beside_the_reference(tmp_path, drawn):
    scores = {"step": 10_009, "epoch": 1, "top1_error": 90, "top5_error": 70, "images": 50_000}
    run = {"losses": [6.9], "history": [scores], "batch_size": 128}
    plots.plot_curves({"ours": [run]}, tmp_path / "curves.png", "")
    figure, caption = drawn[0]
    assert figure.axes[1].lines[-1].get_ydata()[0] == 87.35 and "another schedule" in caption


def test_any_runs_are_compared_and_left_as_they_were(small_run, tmp_path):
    shutil.copytree(small_run, tmp_path / "runs/a=1")
    under_way = tmp_path / "runs/a=1,seed=1"
    history = train_small(under_way, "seed=1", "recipe.lr=0.002", "train.max_steps=15")["history"]
    (under_way / "metrics.json").unlink()
    (under_way / "last.pt").write_bytes(b"damaged")
    with (under_way / "steps.jsonl").open("a") as file:
        file.write('{"step": 16, "lo')
    before = sorted(under_way.iterdir())
    result = run_here(tmp_path, "compare", "sweep=[runs/a=1,seed=1,runs/a=1]", "output=out")
    assert "recipe.lr" in result.stdout and "model" not in result.stdout
    assert sorted(under_way.iterdir()) == before
    second, first = rows(tmp_path / "out").values()
    assert list(first)[-3:] == ["recipe.lr", "train.max_steps", "seed"]
    assert (first["state"], second["state"], second["steps"]) == ("finished", "unfinished", "15")
    for key in ("epoch", "top1_error", "train_top5_error"):
        assert float(second[key]) == history[1][key]


def test_a_run_in_its_first_epoch_shows_its_losses(small_run, tmp_path, drawn, capsys):
    for name, files in (("training", ["steps.jsonl"]), ("starting", [])):
        (tmp_path / name).mkdir()
        for file in ("config.yaml", *files):
            shutil.copy(small_run / file, tmp_path / name)
    report_runs([tmp_path], tmp_path / "out")
    assert "settings are the same" in capsys.readouterr().out
    loss = drawn[0][0].axes[0]
    assert [list(line.get_ydata()) for line in loss.lines if len(line.get_ydata())] == [
        read_losses(small_run)
    ]
    assert loss.get_xlabel() == "Step"
    with pytest.raises(UserError, match=r"no run in .*absent"):
        report_runs([small_run, tmp_path / "absent"], tmp_path / "out")


def test_keys_that_a_released_run_lacks_are_no_difference(small_run, tmp_path, drawn, capsys):
    for name in ("new", "old"):
        shutil.copytree(small_run, tmp_path / name)
    config = yaml.safe_load((small_run / "config.yaml").read_text())
    del config["train"]["kernels"], config["model"]["lrn_k"]
    (tmp_path / "old/config.yaml").write_text(yaml.safe_dump(config))
    metrics = json.loads((small_run / "metrics.json").read_text())
    for entry in metrics["history"]:
        del entry["train_top1_error"], entry["train_top5_error"]
    (tmp_path / "old/metrics.json").write_text(json.dumps(metrics))
    report_runs([tmp_path], tmp_path)
    assert "settings are the same" in capsys.readouterr().out
    assert rows(tmp_path)["old"]["train_top1_error"] == ""
    report_sweep(tmp_path, tmp_path)
    assert [row["runs"] for row in read_table(tmp_path)] == ["1"]  # a copy is no further seed


def test_a_failed_job_keeps_its_row(tmp_path, drawn):
    grid = "-m", *SMALL, "train.max_steps=1", "train.batch_size=16,1000", "run_dir=grid"
    said = run_here(tmp_path, "train", *grid, succeeds=False)
    report_sweep(tmp_path / "grid", tmp_path)
    found = [(row["train.batch_size"], row["runs"], row["failed"]) for row in read_table(tmp_path)]
    assert found == [("16", "1", "0"), ("1000", "0", "1")], said
    assert "do not fill one batch" in (tmp_path / "sweep.md").read_text()


def test_runs_that_were_scored_on_other_images_are_not_ranked(add_run, tmp_path, capsys):
    add_run("a", {"data.val_per_class": 2}, top1_error=60, val_identity="one")
    add_run("b", {"data.val_per_class": 3}, top1_error=10, val_identity="another")
    report_sweep(tmp_path, tmp_path)
    assert "not ranked" in (said := capsys.readouterr().out) and "best run" not in said


def test_the_final_error_is_plotted_against_each_key(add_run, tmp_path, drawn):
    for rate, activation, error in [(0.1, "relu", 50), (0.001, "relu", 30), (0.001, "tanh", 40)]:
        add_run(
            f"{rate}-{activation}",
            {"recipe.lr": rate, "model.activation": activation},
            top1_error=error,
        )
    report_sweep(tmp_path, tmp_path)
    panels = {axes.get_xlabel(): axes for axes in drawn[1][0].axes}
    rates, activations = panels["recipe.lr"], panels["model.activation"]
    assert rates.lines[0].get_xydata().tolist() == [[0.001, 30], [0.001, 40], [0.1, 50]]
    assert activations.lines[0].get_xydata().tolist() == [[0, 30], [1, 40], [0, 50]]
    assert [each.get_text() for each in activations.get_xticklabels()] == ["relu", "tanh"]
    assert rates.get_xscale() == "log"


def test_errors_on_other_views_are_not_plotted_against_a_key(add_run, tmp_path, drawn):
    add_run("one", {"recipe.lr": 0.1})
    add_run("ten", {"recipe.lr": 0.2}, views=10)
    report_sweep(tmp_path, tmp_path)
    assert len(drawn) == 1


def test_a_key_that_only_follows_its_preset_gets_no_panel(add_run, tmp_path, drawn):
    for name, momentum, rate in [("a", 0.9, 0.1), ("a", 0.9, 0.2), ("b", 0.5, 0.1)]:
        add_run(f"{name}{rate}", {"recipe": {"name": name, "momentum": momentum, "lr": rate}})
    report_sweep(tmp_path, tmp_path)
    assert {axes.get_xlabel() for axes in drawn[1][0].axes} == {"recipe.name", "recipe.lr"}


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_table_says_if_other_programs_used_the_machine(share, tmp_path, monkeypatch, drawn):
    def clocks():
        now = 10 * next(readings)
        return now, now * (1 + share * psutil.cpu_count()), now  # this process uses one core

    readings = itertools.count()
    monkeypatch.setattr("alexnet.runs.meter._clocks", clocks)
    train_small(tmp_path / "run")
    report_runs([tmp_path / "run"], tmp_path)
    said = re.findall(r"other programs used up to (\d+)%", (tmp_path / "sweep.md").read_text())
    assert said == (["50"] if share else [])
