"""`python -m alexnet.train`: train or resume one run, or sweep many with `-m`."""

from omegaconf import DictConfig

from alexnet import cli
from alexnet.inherited_keys import take_model
from alexnet.parallel.environment import rank_from_environment
from alexnet.reports.tables import describe_errors
from alexnet.run_dirs import default_run_dir
from alexnet.training.config import RunConfig
from alexnet.training.run import train


def main(raw: DictConfig) -> float:
    """Return the final top-1 validation error, which a sweeper can minimise."""
    take_model(raw)
    config = cli.structured(RunConfig, raw)
    config.run_dir = cli.sweep_job_folder() or config.run_dir or str(default_run_dir())
    info = rank_from_environment()
    speaks = info is None or info.rank == 0
    with cli.resumable("train", config.run_dir, speaks=speaks):
        metrics = train(config)
    if speaks:
        print(describe_errors(metrics))
    return float(metrics["top1_error"])


if __name__ == "__main__":
    cli.run(main, "train")
