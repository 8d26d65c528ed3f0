"""`python -m alexnet.train`: train or resume one run, or sweep many with `-m`."""

import sys

from omegaconf import DictConfig

from alexnet.config import cli
from alexnet.config.runs import TrainHooks
from alexnet.config.sweeps import Sweep
from alexnet.data.dataset import open_dataset
from alexnet.jobs.run import train
from alexnet.reports.record import seconds_for_whole_run
from alexnet.reports.sweeps.report import report_sweep
from alexnet.reports.tables import describe_errors, describe_hours
from alexnet.training.config import RunConfig


def main(raw: DictConfig) -> float:
    """Return the final top-1 validation error, which a sweeper can minimise."""
    config = cli.structured(RunConfig, raw)
    if cli.is_search() and open_dataset(config.data, config.model.image_size).is_test_split:
        sys.exit(  # a UserError would end only this trial
            "Error: A search would choose its best trial on a test split, whose error would then "
            "be too low.\nHold some training images out instead: leave data.val out for a folder, "
            "or set data.val=holdout for one of torchvision's sets."
        )
    metrics = train(config)
    if cli.is_first_rank():
        print(describe_errors(metrics))
        if seconds := seconds_for_whole_run(metrics):
            print(f"At this speed, the whole run would take {describe_hours(seconds)}.")
    return float(metrics["top1_error"])


class Hooks(TrainHooks):
    def after_sweep(self, sweep: Sweep) -> None:
        if any(sweep.folder.rglob("metrics.json")):
            print()
            report_sweep(sweep.folder, sweep.folder, sweep.figure_format)


HOOKS = Hooks()


if __name__ == "__main__":
    cli.run(main, "train", HOOKS)
