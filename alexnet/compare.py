"""`python -m alexnet.compare`: the strategies from one seed, a sweep, or any runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from alexnet import cli
from alexnet.inherited_keys import take_model
from alexnet.reports.comparison.report import write_report
from alexnet.reports.comparison.side_by_side import compare_runs
from alexnet.reports.comparison.strategies import run_strategies
from alexnet.reports.comparison.sweep import tabulate_sweep
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder, default_run_dir


@dataclass
class CompareConfig:
    strategies: list[str]
    sweep: Any  # a folder, a list of them, or None; OmegaConf has no such union
    output: str | None
    ranks: list[int] | None = None


def main(raw: DictConfig) -> None:
    take_model(raw)
    options, config = cli.structured(CompareConfig, raw), cli.structured(RunConfig, raw)
    sweep = None if isinstance(options.sweep, list) else options.sweep
    folder = str(sweep or cli.sweep_job_folder() or config.run_dir or default_run_dir())
    output = cli.output_folder(options.output) if options.output else Path(folder).expanduser()
    if isinstance(options.sweep, list):
        print(compare_runs([Path(str(each)).expanduser() for each in options.sweep], output))
    elif sweep and RunFolder(folder).config.exists() and not RunFolder(folder).metrics.exists():
        print(compare_runs([Path(folder).expanduser()], output))
    elif sweep:
        print(tabulate_sweep(Path(folder).expanduser(), output))
    else:
        with cli.resumable("compare", folder):
            runs = run_strategies(
                config, options.strategies, Path(folder).expanduser(), options.ranks
            )
        print(write_report(runs, output))
    print(f"\nSaved in {output}")


if __name__ == "__main__":
    cli.run(main, "compare")
