"""A run loses nothing that its folder holds."""

import json
import shutil

import pytest
import torch

from alexnet import build, configure, load
from alexnet.errors import UserError
from alexnet.runs.run_dirs import default_run_dir
from tests.support import SMALL, read_checkpoint, read_steps, train_small


def test_runs_that_one_process_starts_in_a_row_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(5):
        default_run_dir().mkdir(parents=True, exist_ok=True)
    assert len(list(tmp_path.glob("runs/*"))) == 5


@pytest.mark.parametrize(
    "name", ["config.yaml", "machine.json", "metrics.json", "steps.jsonl", "epoch-1.pt", "best.pt"]
)
def test_a_run_leaves_the_user_s_file_alone(tmp_path, name):
    (tmp_path / name).write_text("mine: 1\n")
    with pytest.raises(UserError, match=name):
        train_small(tmp_path)
    assert (tmp_path / name).read_text() == "mine: 1\n"


def records(folder):
    names = ["metrics.json", "steps.jsonl", "config.yaml", "machine.json"]
    files = [*(folder / name for name in names), *sorted(folder.glob("tensorboard/*"))]
    return {path.name: path.read_bytes() for path in files if path.exists()}


def without(names, run, folder):
    shutil.copytree(run, folder)
    for name in names:
        (folder / name).unlink()
    return folder, records(folder)


def test_a_finished_run_without_checkpoints_is_refused_and_left_whole(small_run, tmp_path):
    run, before = without(["last.pt", "previous.pt", "best.pt"], small_run, tmp_path / "run")
    with pytest.raises(UserError, match="another run_dir"):
        train_small(run)
    assert records(run) == before


@pytest.mark.parametrize(
    "deleted", [["last.pt", "best.pt"], ["last.pt", "previous.pt", "best.pt", "metrics.json"]]
)
def test_records_that_a_start_would_cut_are_kept_aside(small_run, tmp_path, deleted):
    run, before = without(deleted, small_run, tmp_path / "run")
    train_small(run, "train.max_steps=21")
    assert records(run / "earlier-1") == before
    assert json.loads((run / "metrics.json").read_text())["steps"] == 21


def test_a_kept_epoch_is_a_checkpoint_to_resume_from_and_is_not_overwritten(tmp_path):
    train_small(tmp_path, "train.keep_epochs=[1]", "train.max_steps=6")
    for name in ("last.pt", "previous.pt", "best.pt", "metrics.json"):
        (tmp_path / name).unlink()
    with pytest.raises(UserError, match="seed: was 0, now 1"):
        train_small(tmp_path, "train.keep_epochs=[1]", "seed=1")
    train_small(tmp_path, "train.max_steps=7")
    assert [each["step"] for each in read_checkpoint(tmp_path)["history"]] == [5, 7]


def test_an_unsaved_run_has_the_same_results_and_is_returned_for_the_same_keys(small_run, tmp_path):
    metrics = train_small(tmp_path, "train.save=false")
    assert not list(tmp_path.glob("*.pt*")) and read_steps(tmp_path) == read_steps(small_run)
    before = records(tmp_path)
    assert train_small(tmp_path, "train.save=false") == metrics
    for others in (["train.save=false", "seed=1"], ["train.save=false", "train.epochs=6"], []):
        with pytest.raises(UserError, match="another run_dir"):
            train_small(tmp_path, *others)
    assert records(tmp_path) == before


def test_a_checkpoint_does_not_fall_behind_its_logs(small_run, tmp_path):
    run, _ = without([], small_run, tmp_path / "run")
    with pytest.raises(UserError, match="would fall behind"):
        train_small(run, "train.save=false", "train.epochs=6")


def test_an_unsaved_run_leaves_the_weights_in_the_user_s_net(small_run, tmp_path):
    keys = configure(*SMALL).model.to_dict()
    net = build(keys.pop("name"), 10, **keys)
    with pytest.raises(UserError, match="through a checkpoint"):
        train_small(tmp_path, "train.save=false", "parallel=data", model=net)
    train_small(tmp_path, "train.save=false", model=net)
    trained = load(small_run)
    assert net.classes == trained.classes
    torch.testing.assert_close(net.state_dict(), trained.state_dict(), atol=1e-3, rtol=0)
