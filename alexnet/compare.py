"""`python -m alexnet.compare`: the strategies, a sweep, or any runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from alexnet import cli
from alexnet.inherited_keys import take_model
from alexnet.outputs import own_files
from alexnet.reports.comparison.report import write_report
from alexnet.reports.comparison.side_by_side import compare_runs
from alexnet.reports.comparison.strategies import run_seeds, run_strategies
from alexnet.reports.comparison.sweep import tabulate_sweep
from alexnet.run_dirs import default_run_dir
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder

SWEEP_FILES = ["sweep.md", "sweep.csv", "sweep.json", "sweep.png"]
STRATEGY_FILES = [
    *("comparison.md", "comparison.csv", "comparison.json"),
    *("curves.png", "costs.png", "scaling.png"),
]


@dataclass
class CompareConfig:
    strategies: list[str]
    sweep: Any  # a folder, a list of them, or None; OmegaConf has no such union
    output: str | None
    ranks: list[int] | None = None
    seeds: list[int] | None = None


def main(raw: DictConfig) -> None:
    take_model(raw)
    options, config = cli.structured(CompareConfig, raw), cli.structured(RunConfig, raw)
    sweep = None if isinstance(options.sweep, list) else options.sweep
    folder = str(sweep or cli.sweep_job_folder() or config.run_dir or default_run_dir())
    output = cli.output_folder(options.output) if options.output else Path(folder).expanduser()
    with own_files(output, STRATEGY_FILES if options.sweep is None else SWEEP_FILES):
        print(_report(config, options, folder, output))
    print(f"\nSaved in {output}")


def _report(config: RunConfig, options: CompareConfig, folder: str, output: Path) -> str:
    path, run = Path(folder).expanduser(), RunFolder(folder)
    if options.sweep is None:
        with cli.resumable("compare", folder):
            if options.seeds is None:
                runs = run_strategies(config, options.strategies, path, options.ranks)
            else:
                runs = run_seeds(config, options.strategies, path, options.ranks, options.seeds)
        return write_report(runs, output)
    if isinstance(options.sweep, list):
        return compare_runs([Path(str(each)).expanduser() for each in options.sweep], output)
    if run.config.exists() and not run.metrics.exists():
        return compare_runs([path], output)
    return tabulate_sweep(path, output)


if __name__ == "__main__":
    cli.run(main, "compare")
