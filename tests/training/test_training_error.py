import logging
import shutil

import torch

from alexnet.training.metrics import ErrorCounter
from tests.runs.test_checkpoint import FIXTURE
from tests.support import read_checkpoint, train_small


def errors(history):
    return {each["step"]: (each["train_top1_error"], each["train_top5_error"]) for each in history}


def test_it_is_each_epoch_s_share_of_misses_in_the_batches_trained_on(
    tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "alexnet")
    places, add = [], ErrorCounter.add

    def spy(self, logits, labels):
        places.append((logits > logits.gather(1, labels[:, None])).sum(1))
        add(self, logits, labels)

    monkeypatch.setattr(ErrorCounter, "add", spy)
    history = train_small(tmp_path, "train.max_steps=12")["history"]
    epochs = zip((5, 10, 12), torch.cat(places).split(80), strict=True)
    assert errors(history) == {
        step: tuple(100 * int((each >= k).sum()) / len(each) for k in (1, 5))
        for step, each in epochs
    }
    assert (
        "; in training {:.2f}%, top-5 {:.2f}%".format(*errors(history)[10])
        in (tmp_path / "train.log").read_text()
    )


def test_a_resume_in_mid_epoch_counts_the_whole_epoch(small_run, tmp_path):
    for last_step in (0, 3, 5, 7, 8, 25):
        history = train_small(tmp_path, f"train.max_steps={last_step}")["history"]
    assert "train_top1_error" not in history[0]
    assert errors(history[1:]).items() > errors(read_checkpoint(small_run)["history"]).items()


def test_a_released_run_gains_it_from_its_next_step_on(tmp_path):
    shutil.copy(FIXTURE, tmp_path / "last.pt")
    history = train_small(tmp_path, "train.max_steps=10")["history"]
    assert ["train_top1_error" in each for each in history] == [False, False, True]
