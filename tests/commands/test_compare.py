import csv
import json

import pytest
from PIL import Image

from alexnet.reporting.tables import csv_table, markdown_table
from tests.support import SMALL, read_checkpoint


def test_compare_reports_what_the_runs_did(tmp_path, run_command):
    strategies = "strategies=[single,split,data,hybrid]"
    table = run_command("compare", *SMALL, "precision=fp64", strategies, "run_dir=out").stdout
    assert "synthetic" in table and "A projection" in table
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
        assert (run["step_ms"]["communication"] > 0) == (name != "single")
        assert sum(run["step_ms"].values()) == pytest.approx(16_000 / run["images_per_second"])
    rows = csv.DictReader((out / "comparison.csv").read_text().splitlines())
    assert [row["Strategy"] for row in rows] == list(runs)
    for name in ("curves.png", "costs.png"):
        assert name in (out / "comparison.md").read_text()
        Image.open(out / name).verify()


def test_a_strategy_that_cannot_run_is_refused_before_any_trains(tmp_path, run_command):
    result = run_command("compare", *SMALL, "model.columns=1", "run_dir=out", succeeds=False)
    assert "has one column" in result.stderr
    assert not (tmp_path / "out").exists()


def test_users_text_stays_text():
    rows = [{"name": '=1+1,"x"', "error": -1.5}]
    assert list(csv.reader(csv_table(rows).splitlines()))[1] == ['\'=1+1,"x"', "-1.5"]
    assert r"a\|b \<i> \_c\_ d_e" in markdown_table([{"name": "a|b\n<i> _c_ d_e"}])
