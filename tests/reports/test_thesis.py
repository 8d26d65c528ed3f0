"""Figures and tables that go into a document."""

import pytest

from alexnet.reports.tables import table
from tests.commands.here import run_here
from tests.support import SMALL


def test_users_text_stays_text_in_latex():
    rows = [{"Run": "[a]", "Error %": "1 ± 2"}, {"Run": r"*\input{x}_$&#", "Error %": "3"}]
    lines = [" ".join(each.split()) for each in table(rows, "latex").splitlines()]
    assert lines[1:4] == [r"\begin{tabular}{lr}", r"\toprule", r"Run & Error \% \\"]
    assert lines[5] == r"{}[a] & 1 ± 2 \\"
    assert lines[6] == r"{}*\textbackslash{}input\{x\}\_\$\&\# & 3 \\"


def test_a_sweep_draws_vector_files_without_their_captions(tmp_path):
    sweep = "-m", *SMALL, "train.max_steps=2", "recipe.lr=0.001,0.002", "run_dir=grid"
    run_here(tmp_path, "train", *sweep, "figure_format=svg")
    svg = (tmp_path / "grid/sweep.svg").read_text()
    assert "Top-1 error" in svg and "Validation is on one view" not in svg
    assert all(
        (tmp_path / "grid" / each).exists() for each in ("sweep.png", "keys.svg", "sweep.tex")
    )
    assert run_here(tmp_path, "train", *sweep).stderr.count("not trained again") == 2

    run_here(tmp_path, "compare", "sweep=grid", "figure_format=pdf")
    pdf = (tmp_path / "grid/keys.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (["evaluate", "run_dir=out"], "confusion.pdf"),
        (["visualize", "output=out", "figures=[kernels]"], "kernels.pdf"),
    ],
)
def test_a_net_s_figures_come_in_the_format_asked_for(small_run, tmp_path, command, file):
    run_here(tmp_path, *command, f"checkpoint={small_run}", "figure_format=pdf")
    assert (tmp_path / "out" / file).read_bytes().startswith(b"%PDF")


def test_a_comparison_writes_its_table_in_latex(tmp_path):
    keys = "train.max_steps=2", "strategies=[single]", "parallel.cores_per_rank=null", "run_dir=out"
    run_here(tmp_path, "compare", *SMALL, *keys, "figure_format=svg")
    assert r"Top-1 error \%" in (tmp_path / "out/comparison.tex").read_text()
    assert (tmp_path / "out/costs.svg").exists()
    assert "(costs.png)" in (tmp_path / "out/comparison.md").read_text()


@pytest.mark.parametrize("command", [["visualize", "checkpoint={}"], ["compare", "sweep=[{}]"]])
def test_a_picture_s_name_makes_no_folder(small_run, tmp_path, command):
    words = [each.format(small_run) for each in command]
    refusal = run_here(tmp_path, *words, "output=fig.pdf", succeeds=False).stderr
    assert "figure_format=pdf" in refusal and not (tmp_path / "fig.pdf").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["figure_format=pdf"], "only a sweep"), (["-m", "figure_format=eps"], "svg")],
)
def test_a_format_that_cannot_act_is_refused_before_any_run(tmp_path, words, cause):
    assert cause in run_here(tmp_path, "train", *words, *SMALL, succeeds=False).stderr
    assert not [*tmp_path.rglob("steps.jsonl")]
