"""`python -m alexnet.compare`: the strategies from one seed, or the finished runs of a sweep."""

from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from alexnet import cli
from alexnet._stored import take_model
from alexnet.comparison.report import write_report
from alexnet.comparison.strategies import run_strategies
from alexnet.comparison.sweep import tabulate_sweep
from alexnet.training.config import RunConfig
from alexnet.training.folder import default_run_dir


@dataclass
class CompareConfig:
    strategies: list[str]
    sweep: str | None
    output: str | None


def main(raw: DictConfig) -> None:
    take_model(raw)
    options, config = cli.structured(CompareConfig, raw), cli.structured(RunConfig, raw)
    folder = options.sweep or cli.sweep_job_folder() or config.run_dir or str(default_run_dir())
    output = cli.output_folder(options.output) if options.output else Path(folder).expanduser()
    if options.sweep:
        print(tabulate_sweep(Path(folder).expanduser(), output))
    else:
        with cli.resumable("compare", folder):
            runs = run_strategies(config, options.strategies, Path(folder).expanduser())
        print(write_report(runs, output))
    print(f"\nSaved in {output}")


if __name__ == "__main__":
    cli.run(main, "compare")
