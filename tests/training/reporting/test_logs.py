"""The epoch's line, TensorBoard, and the reference curve."""

import re
from itertools import count
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from alexnet.data.sources.imagenet import IMAGENET_COUNTS
from alexnet.training.reporting import logs, reference
from tests.support import read_checkpoint, read_steps, train_small


@pytest.fixture(autouse=True)
def _as_a_command_logs(caplog):
    caplog.set_level("INFO", "alexnet")


def events(folder):
    return EventAccumulator(str(folder)).Reload()


def hparams(folder):
    content = events(folder).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    return metadata.parse_session_start_info_plugin_data(content)


def test_each_epoch_s_line_has_the_rate_and_the_time_left(tmp_path, monkeypatch):
    train_small(tmp_path, "train.max_steps=10")
    minutes = count(step=60)  # one passes from each epoch to the next
    monkeypatch.setattr(logs, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    train_small(tmp_path)
    log = (tmp_path / "train.log").read_text()
    lines = re.findall(
        r"Epoch \d/5: .*; learning rate (\S+); [\d,]+ images/s.*; ([\d:]+) left", log
    )
    assert lines[2:] == [("0.001", "02:00"), ("0.0001", "01:00"), ("0.0001", "00:00")]
    assert "CaffeNet" not in log


def test_tensorboard_has_the_training_error(small_run):
    history, board = read_checkpoint(small_run)["history"], events(small_run / "tensorboard")
    for key in ("top1_error", "top5_error"):
        expected = [each[f"train_{key}"] for each in history]
        assert [each.value for each in board.Scalars(f"train/{key}")] == pytest.approx(expected)


def test_a_run_has_a_row_of_hparams(small_run):
    assert hparams(small_run / "tensorboard").hparams["recipe.lr"].number_value == 0.001


def test_a_run_on_all_of_imagenet_is_held_against_the_reference(tmp_path, monkeypatch):
    monkeypatch.setitem(IMAGENET_COUNTS, "train", 80)
    monkeypatch.setitem(IMAGENET_COUNTS, "val", 30)
    for steps in (10, 25):
        train_small(tmp_path, "recipe.lr=0", "recipe.bias_lr=0", f"train.max_steps={steps}")
    log = (tmp_path / "train.log").read_text()
    assert "Dmytro Mishkin" in log and re.search(r"Epoch 5/5.*CaffeNet's top-1 65\.3%", log)
    assert re.search("WARNING The run is far behind.*about 75% by epoch 2.5", log)
    points = events(tmp_path / "tensorboard" / reference.NAME).Scalars("val/top1_error")
    assert (len(points), points[1].step, points[1].value) == (61, 10, pytest.approx(77.96))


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


def test_a_resume_keeps_a_log_with_windows_s_line_ends(tmp_path):
    train_small(tmp_path, "train.max_steps=3")
    log = tmp_path / "steps.jsonl"
    log.write_bytes(log.read_bytes().replace(b"\n", b"\r\n"))
    train_small(tmp_path, "train.max_steps=4")
    assert [each["step"] for each in read_steps(tmp_path)] == [1, 2, 3, 4]
