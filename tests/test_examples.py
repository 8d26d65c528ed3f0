"""Each of `examples/` runs as it is typed, and at a small size."""

import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.conftest import ROOT
from tests.data.layout import pictures
from tests.support import SMALL, read_losses, train_small


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys, forked_ranks):
    def run(name, *keys):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *SMALL, "train.epochs=2", *keys])
        exec((ROOT / "examples" / name).read_text("utf-8"), {})
        return capsys.readouterr().out

    return run


def test_each_example_has_a_line_in_the_manual():
    for example in (*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*.ipynb")):
        assert example.name in (ROOT / "docs/python.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_learns_with_no_key_added(path, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    printed = subprocess.check_output([sys.executable, path], cwd=tmp_path, text=True)
    assert float(re.findall(r"top-1 error (?:is )?([\d.]+)%", printed)[-1]) < 45


def test_the_plain_loop_gives_the_trainer_s_losses(run_example, tmp_path):
    """Each batch is the whole data set and nothing is drawn, so the two need share no generator."""
    keys = ["recipe=paper", "train.batch_size=80", "train.epochs=6", "recipe.lr=0.003"]
    keys += ["recipe.crops=false", "recipe.mirrors=false", "recipe.colour_noise=0"]
    keys += ["model.dropout=0", "recipe.weight_decay=0.05"]
    printed = re.findall(r"loss (\S+), top-1 error (\S+)%", run_example("plain_loop.py", *keys))
    history = train_small(tmp_path / "run", *keys)["history"]
    losses, errors = ([float(each) for each in column] for column in zip(*printed, strict=True))
    assert losses == pytest.approx(read_losses(tmp_path / "run"), abs=1e-4)
    assert errors == [round(each["top1_error"], 1) for each in history]


def test_the_plain_split_gives_the_trainer_s_losses_under_split(tmp_path, forked_ranks):
    keys = "precision=fp64", "recipe.lr_drops=[10]", "train.epochs=2"
    command = [sys.executable, ROOT / "examples/plain_split.py", *SMALL, *keys]
    printed = subprocess.check_output(command, text=True)
    metrics = train_small(tmp_path, *keys, "parallel=split")
    losses = list(map(float, re.findall(r"loss (\S+)", printed)))
    assert losses == pytest.approx(read_losses(tmp_path), abs=1e-9, rel=0)
    assert f"error is {metrics['top1_error']:.1f}%" in printed


def test_the_blur_curriculum_starts_from_random_filters(run_example):
    shares = re.findall(r"Epoch \d: (\S+) (\S+)", run_example("blur_curriculum.py"))
    assert len(shares) == 3 and list(map(float, shares[0])) == pytest.approx([2 / 3] * 2, abs=0.05)


def test_the_own_strategy_computes_the_single_run(run_example):
    single, own = re.findall(r"loss of (\S+),.* with (\S+) MB", run_example("own_strategy.py"))
    assert single[0] == own[0] and float(single[1]) == 0 < float(own[1])


def test_mlflow_gets_every_step(run_example, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    run_example("mlflow_logging.py", "run_dir=run", "parallel=single")
    import mlflow

    history = mlflow.MlflowClient().get_metric_history
    run = mlflow.last_active_run().info.run_id
    assert [each.value for each in history(run, "loss")] == read_losses(tmp_path / "run")
    assert [each.step for each in history(run, "top1_error")] == [5, 10]


@pytest.mark.slow
def test_the_notebook_runs_in_a_kernel_on_the_installed_wheel(installed_wheel, tmp_path):
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    notebook.cells[1].source += "\nprint(alexnet.__file__)"
    env = os.environ | {"PYTHONPATH": str(installed_wheel), "IPYTHONDIR": str(tmp_path)}
    env.pop("MPLBACKEND", None)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=env)

    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    texts = ["".join(each.get("text", "") for each in cell) for cell in outputs]
    assert texts[0].startswith(str(installed_wheel))
    # The ranks' progress bar and messages appear below the cell, and so do those of `single`.
    assert re.search(r"Training: +\d+%\|", texts[1]) and "Epoch 6/6" in texts[1]
    assert float(re.search(r"The top-1 error is ([\d.]+)%", texts[1])[1]) < 45
    assert re.search(r"(?s)parallel=single.*Training: +\d+%\|.*parallel=data", texts[3])
    assert sum("image/png" in each.get("data", {}) for cell in outputs for each in cell) == 2


@pytest.mark.slow
@pytest.mark.parametrize("enough_disk", ["0", "1e30"])
def test_the_two_gpu_notebook_runs_on_a_cpu_and_goes_on_after_a_cut(tmp_path, enough_disk):
    pictures(photos := tmp_path / "my input", "{c}/{n}.png", numbers=range(12))
    before = sorted(photos.rglob("*"))
    keys = [each for each in SMALL if not each.startswith("data")]
    notebook = nbformat.read(ROOT / "examples/two_gpus.ipynb", as_version=4)
    notebook.cells[
        1
    ].source += f"\nPHOTOS, KEYS, ENOUGH_DISK = {str(photos)!r}, {keys}, {enough_disk}"
    env = os.environ | {
        "IPYTHONDIR": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
    }

    def outputs():
        NotebookClient(notebook, timeout=600).execute(cwd=tmp_path, env=env)
        return [str(cell.outputs) for cell in notebook.cells if cell.cell_type == "code"]

    _, doctor, comparison, result = outputs()
    assert "Machine" in doctor and "The strategies agree" in comparison
    assert "Where a step" in result and result.count("image/png") == 3
    assert sorted(photos.rglob("*")) == before
    runs = tmp_path / "two-gpus/0-gpus"
    assert bool([*runs.rglob("*.pt")]) == (enough_disk == "0")

    shutil.rmtree(runs / "data")  # as if the cut had come before the last run
    shutil.rmtree(tmp_path / "alexnet-cache")
    notebook.cells[3].source = notebook.cells[3].source.rpartition("\n")[0]  # the doctor has run
    assert outputs()[2].count("it is not trained again") == 2
