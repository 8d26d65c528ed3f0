"""`python -m alexnet.evaluate`: top-1 and top-5 error of one checkpoint, or of several averaged."""

import logging
from pathlib import Path

from omegaconf import DictConfig, ListConfig

from alexnet.config import cli
from alexnet.config.keys import refuse_unused
from alexnet.errors import require
from alexnet.inference.confusion import draw_confusion
from alexnet.inference.evaluation import EvaluationConfig, evaluate
from alexnet.inference.its_data import data_for
from alexnet.inference.scorecard import describe_protocol, describe_scorecard
from alexnet.reports.plots import figure_files
from alexnet.reports.record import runs_of_sweep
from alexnet.reports.tables import table
from alexnet.runs.checkpoint import NAMED_NETS, Checkpoint, checkpoint_file
from alexnet.runs.folder import RunFolder
from alexnet.runs.run_dirs import default_run_dir
from alexnet.system.files import outputs, write_json, write_text

logger = logging.getLogger("alexnet.evaluate")

TABLES = ["metrics.json", "classes.csv", "predictions.csv", "confusion.csv"]
TRAINING_KEYS = ["parallel.micro_batches", "parallel.cores_per_rank", "parallel.link"]


def main(raw: DictConfig) -> None:
    refuse_unused(cli.given(), dict.fromkeys(TRAINING_KEYS, "it is for training"))
    names = raw.checkpoint if isinstance(raw.checkpoint, ListConfig) else [raw.checkpoint]
    require(names and all(names), "checkpoint names no file. Name one, or several: [a.pt,b.pt].")
    checkpoints = [path for name in names for path in _checkpoints_in(str(name))]
    first = Checkpoint.load(checkpoints[0])
    first.require_no_transform()
    raw.checkpoint = names
    config = cli.structured(EvaluationConfig, raw, data=data_for(raw, first))
    config.checkpoint = checkpoints
    folder = RunFolder(config.run_dir or default_run_dir())
    require(
        not folder.steps.exists(),
        f"{folder.path} holds a training run, whose metrics.json would be overwritten.\n"
        "Choose another run_dir, such as a folder inside it.",
    )
    output = cli.output_folder(folder.path)
    if not cli.is_first_rank():
        evaluate(config)
        return
    with outputs(output, TABLES + figure_files(["confusion"], config.figure_format)) as drafts:
        metrics, predictions = evaluate(config)
        write_json(drafts / "metrics.json", metrics)
        write_text(drafts / "classes.csv", table(metrics["per_class"], "csv"))
        write_text(drafts / "predictions.csv", table(predictions.rows_by_image(), "csv"))
        write_text(drafts / "confusion.csv", table(predictions.rows_by_pair(), "csv"))
        caption = " ".join(describe_protocol(metrics))
        draw_confusion(predictions, drafts / f"confusion.{config.figure_format}", caption)
    if config.training_images and not metrics["training_images"]:
        logger.info("None of these images is known to have trained the net. data.val names others.")
    print(f"{describe_scorecard(metrics)}\n\nSaved in {output}")


def _checkpoints_in(name: str) -> list[str]:
    """A folder of runs, such as a sweep's, stands for all that have finished."""
    folder = Path(name).expanduser()
    if name in NAMED_NETS or not folder.is_dir() or RunFolder(folder).last.exists():
        return [name]
    paths = []
    for run in runs_of_sweep(folder):
        if run.has_results:
            paths.append(checkpoint_file(run.path))
        else:
            logger.warning(f"{run.path} is not a finished run, and is left out.")
    logger.info("\n  ".join([f"From {folder}:", *paths]))
    return paths


if __name__ == "__main__":
    cli.run(main, "evaluate")
