"""`python -m alexnet.evaluate`: top-1 and top-5 error of one checkpoint, or of several averaged."""

import logging
from pathlib import Path

from omegaconf import DictConfig, ListConfig

from alexnet import cli
from alexnet.checkpoint import Checkpoint
from alexnet.errors import UserError, require
from alexnet.files import write_json, write_text
from alexnet.foreign import PUBLISHED
from alexnet.inference.evaluation import EvaluationConfig, evaluate
from alexnet.inference.its_data import describe_no_data, with_its_data
from alexnet.inference.scorecard import describe_scorecard
from alexnet.outputs import own_files, require_own_files
from alexnet.parallel.environment import rank_from_environment
from alexnet.reports.comparison.sweep import finished_runs
from alexnet.reports.tables import csv_table
from alexnet.run_dirs import default_run_dir
from alexnet.training.folder import RunFolder

logger = logging.getLogger("alexnet.evaluate")

FILES = ["metrics.json", "classes.csv"]


def main(raw: DictConfig) -> None:
    if isinstance(raw.checkpoint, str):
        raw.checkpoint = [raw.checkpoint]
    require(
        isinstance(raw.checkpoint, ListConfig) and raw.checkpoint,
        "checkpoint names no file. Name one, or several: [a.pt,b.pt].",
    )
    checkpoints = [path for each in raw.checkpoint for path in _checkpoints_in(str(each))]
    config = with_its_data(EvaluationConfig, raw, Checkpoint.load(checkpoints[0]))
    if config is None:
        raise UserError(describe_no_data(checkpoints[0]))
    config.checkpoint = checkpoints
    folder = RunFolder(cli.sweep_job_folder() or config.run_dir or default_run_dir())
    require(
        not folder.steps.exists(),
        f"{folder.path} holds a training run, whose metrics.json would be overwritten.\n"
        "Choose another run_dir, such as a folder inside it.",
    )
    require_own_files(cli.output_folder(folder.path), FILES)
    metrics = evaluate(config)
    if (info := rank_from_environment()) is None or info.rank == 0:
        print(describe_scorecard(metrics))
        with own_files(folder.path, FILES):
            write_json(folder.metrics, metrics)
            write_text(folder.path / "classes.csv", csv_table(metrics["per_class"]))
        print(f"\nSaved in {folder.path}")


def _checkpoints_in(name: str) -> list[str]:
    """A folder stands for its finished runs. Their best.pt were chosen by the validation error."""
    folder = Path(name).expanduser()
    if name == PUBLISHED or not folder.is_dir():
        return [name]
    paths = [str(RunFolder(run.path).last) for run in finished_runs(folder)]
    logger.info("\n  ".join([f"From {folder}:", *paths]))
    return paths


if __name__ == "__main__":
    cli.run(main, "evaluate")
