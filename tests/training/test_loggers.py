"""The epoch's line, TensorBoard, the reference curve, and comparing any runs."""

import csv
import json
import re
import shutil
from itertools import count
from types import SimpleNamespace

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from alexnet.data.imagenet import IMAGENET_COUNTS
from alexnet.errors import UserError
from alexnet.reports import plots
from alexnet.reports.comparison.side_by_side import compare_runs
from alexnet.reports.comparison.sweep import tabulate_sweep
from alexnet.training import loggers, reference
from tests.support import read_checkpoint, read_steps, train_small


@pytest.fixture(autouse=True)
def _as_a_command_logs(caplog):
    caplog.set_level("INFO", "alexnet")


@pytest.fixture
def drawn(monkeypatch):
    """The figures that were saved, with their captions."""
    figures, save = [], plots.save_figure

    def keep(figure, path, caption):
        figures.append((figure, caption))
        save(figure, path, caption)

    monkeypatch.setattr(plots, "save_figure", keep)
    return figures


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def hparams(folder):
    content = events(folder).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    return metadata.parse_session_start_info_plugin_data(content)


def rows(folder):
    with (folder / "sweep.csv").open() as file:
        return {row.get("run"): row for row in csv.DictReader(file)}


def test_each_epoch_s_line_has_the_rate_and_the_time_left(tmp_path, monkeypatch):
    train_small(tmp_path, "train.max_steps=10")
    minutes = count(step=60)  # one passes from each epoch to the next
    monkeypatch.setattr(loggers, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    train_small(tmp_path)
    log = (tmp_path / "train.log").read_text()
    lines = re.findall(
        r"Epoch \d/5: .*; learning rate (\S+); [\d,]+ images/s.*; ([\d:]+) left", log
    )
    assert lines[2:] == [("0.001", "02:00"), ("0.0001", "01:00"), ("0.0001", "00:00")]
    assert "CaffeNet" not in log


def test_tensorboard_and_the_plots_have_the_training_error(small_run, tmp_path, drawn):
    compare_runs([small_run], tmp_path)
    history, board = read_checkpoint(small_run)["history"], events(small_run / "tensorboard")
    for key, axes in zip(("top1_error", "top5_error"), drawn[0][0].axes[1:], strict=True):
        expected = [each[f"train_{key}"] for each in history]
        assert [each.value for each in board.Scalars(f"train/{key}")] == pytest.approx(expected)
        _validation, training = axes.lines
        assert list(training.get_ydata()) == expected


def test_the_plot_of_the_loss_has_the_validation_loss(small_run, tmp_path, drawn):
    tabulate_sweep(small_run, tmp_path)
    (dots,) = drawn[0][0].axes[0].collections
    history = read_checkpoint(small_run)["history"]
    assert dots.get_offsets().tolist() == [[each["epoch"], each["loss"]] for each in history]


def test_a_run_has_a_row_of_hparams(small_run):
    assert hparams(small_run / "tensorboard").hparams["recipe.lr"].number_value == 0.001


def test_a_run_on_all_of_imagenet_is_held_against_the_reference(tmp_path, monkeypatch, drawn):
    monkeypatch.setitem(IMAGENET_COUNTS, "train", 80)
    monkeypatch.setitem(IMAGENET_COUNTS, "val", 30)
    for steps in (10, 25):
        train_small(tmp_path, "recipe.lr=0", "recipe.bias_lr=0", f"train.max_steps={steps}")
    log = (tmp_path / "train.log").read_text()
    assert "Dmytro Mishkin" in log and re.search(r"Epoch 5/5.*CaffeNet's top-1 65\.3%", log)
    assert re.search("WARNING The run is far behind.*about 75% by epoch 2.5", log)
    points = events(tmp_path / "tensorboard" / reference.NAME).Scalars("val/top1_error")
    assert (len(points), points[1].step, points[1].value) == (61, 10, pytest.approx(77.96))
    for compare in (tabulate_sweep, lambda run, output: compare_runs([run], output)):
        compare(tmp_path, tmp_path)
        figure, caption = drawn.pop()
        assert figure.axes[1].lines[-1].get_ydata()[0] == 87.35 and "another schedule" in caption


@pytest.mark.parametrize(
    ("epoch", "error", "drops", "is_behind"),
    [
        (0.01, 99.9, 0, False),
        (1, 99.9, 0, True),
        (1, 92, 0, False),
        (10, 72, 0, True),
        (25, 58, 0, False),  # the reference has had its first drop, and the 2012 recipe has not
        (49, 57, 0, False),  # as in a run of 180 epochs
        (49, 57, 1, True),
        (91, 42.3, 3, False),
    ],
)
def test_what_is_far_behind(epoch, error, drops, is_behind):
    assert bool(reference.describe_lag(epoch, error, drops)) == is_behind


def test_other_data_is_not_taken_for_imagenet():
    assert reference.is_whole_imagenet(1_281_152, 50_000)
    assert not reference.is_whole_imagenet(1_261_406, 50_000)  # ILSVRC-2010
    assert not reference.is_whole_imagenet(1_281_167, 10_000)


def test_any_runs_are_compared_and_left_as_they_were(small_run, tmp_path, run_command):
    shutil.copytree(small_run, tmp_path / "runs/a=1")
    under_way = tmp_path / "runs/a=1,seed=1"
    history = train_small(under_way, "seed=1", "recipe.lr=0.002", "train.max_steps=15")["history"]
    (under_way / "metrics.json").unlink()
    (under_way / "last.pt").write_bytes(b"damaged")
    with (under_way / "steps.jsonl").open("a") as file:
        file.write('{"step": 16, "lo')
    before = sorted(under_way.iterdir())
    result = run_command("compare", "sweep=[runs/a=1,seed=1,runs/a=1]", "output=out")
    assert "recipe.lr" in result.stdout and "model" not in result.stdout
    assert sorted(under_way.iterdir()) == before
    second, first = rows(tmp_path / "out").values()
    assert list(first)[-3:] == ["recipe.lr", "train.max_steps", "seed"]
    assert (first["state"], second["state"], second["steps"]) == ("finished", "unfinished", "15")
    for key in ("epoch", "top1_error", "train_top5_error"):
        assert float(second[key]) == history[1][key]


def test_a_run_in_its_first_epoch_shows_its_losses(small_run, tmp_path, drawn):
    for name, files in (("training", ["steps.jsonl"]), ("starting", [])):
        (tmp_path / name).mkdir()
        for file in ("config.yaml", *files):
            shutil.copy(small_run / file, tmp_path / name)
    assert "settings are the same" in compare_runs([tmp_path], tmp_path / "out")
    loss = drawn[0][0].axes[0]
    assert list(loss.lines[1].get_ydata()) == [each["loss"] for each in read_steps(small_run)]
    assert loss.get_xlabel() == "Step"
    with pytest.raises(UserError, match=r"no run in .*absent"):
        compare_runs([small_run, tmp_path / "absent"], tmp_path / "out")


def test_keys_that_a_released_run_lacks_are_no_difference(small_run, tmp_path):
    for name in ("new", "old"):
        shutil.copytree(small_run, tmp_path / name)
    config = yaml.safe_load((small_run / "config.yaml").read_text())
    del config["train"]["kernels"], config["model"]["lrn_k"]
    (tmp_path / "old/config.yaml").write_text(yaml.safe_dump(config))
    metrics = json.loads((small_run / "metrics.json").read_text())
    for entry in metrics["history"]:
        del entry["train_top1_error"], entry["train_top5_error"]
    (tmp_path / "old/metrics.json").write_text(json.dumps(metrics))
    assert "settings are the same" in compare_runs([tmp_path], tmp_path)
    assert rows(tmp_path)["old"]["train_top1_error"] == ""
    tabulate_sweep(tmp_path, tmp_path)
    assert rows(tmp_path)[None]["runs"] == "2"
