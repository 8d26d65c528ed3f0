"""`python -m alexnet.compare`: the strategies, a sweep, or any runs."""

from pathlib import Path

from omegaconf import DictConfig

from alexnet.config import cli, keys
from alexnet.config.runs import RunHooks
from alexnet.config.unused_keys import unused_keys
from alexnet.reports.strategies.comparison import Comparison, plan_comparison, run_comparison
from alexnet.reports.strategies.report import files, write_report
from alexnet.reports.sweeps.report import report_runs, report_sweep
from alexnet.runs.folder import RunFolder
from alexnet.runs.run_dirs import default_run_dir
from alexnet.settings.fields import FigureFormat, PathText, settings
from alexnet.system.files import outputs, require_own_files
from alexnet.training.config import RunConfig

# Each of these lists takes the place of one key of a run.
REPLACED_KEYS = {
    "strategies": ("parallel", "parallel.name"),
    "ranks": ("parallel.world_size",),
    "links": ("parallel.link",),
    "seeds": ("seed",),
}


@settings
class Outputs:
    sweep: list[PathText] | PathText | None
    run_dir: PathText | None
    output: PathText | None
    figure_format: FigureFormat


def main(raw: DictConfig) -> None:
    wanted = cli.structured(Outputs, raw)
    cli.require_no_picture(wanted.output or wanted.run_dir)
    if wanted.sweep is None:
        raw.run_dir = wanted.run_dir or str(default_run_dir())  # a stop names it, for resuming
        _compare_strategies(raw, Path(raw.run_dir).expanduser(), wanted)
        return
    others = cli.given().keys() - {
        "sweep",
        "figure_format",
        "output" if wanted.output else "run_dir",
    }
    keys.refuse_unused(dict.fromkeys(others, True), dict.fromkeys(others, "sweep= trains nothing"))
    output, figure_format = wanted.output or wanted.run_dir, wanted.figure_format
    if isinstance(wanted.sweep, list):
        runs = [Path(each).expanduser() for each in wanted.sweep]
        report_runs(runs, Path(output or default_run_dir()).expanduser(), figure_format)
        return
    sweep = Path(wanted.sweep).expanduser()
    if RunFolder(sweep).config.exists() and not RunFolder(sweep).metrics.exists():
        report_runs([sweep], Path(output or sweep).expanduser(), figure_format)
    else:
        report_sweep(sweep, Path(output or sweep).expanduser(), figure_format)


def _compare_strategies(raw: DictConfig, folder: Path, wanted: Outputs) -> None:
    configs = plan_comparison(
        cli.structured(RunConfig, raw), cli.structured(Comparison, raw), folder
    )
    replaced = {
        key: f"{name} takes its place"
        for name, its_keys in REPLACED_KEYS.items()
        for key in its_keys
        if raw[name]
    }
    if all(each.parallel.world_size is None for each in configs):
        replaced["parallel.world_size"] = "it is for data, hybrid and auto, and ranks is for all"
    keys.refuse_unused(cli.given(), unused_keys(*configs) | replaced)
    report = cli.output_folder(wanted.output) if wanted.output else folder
    require_own_files(report, names := files(wanted.figure_format))
    runs = run_comparison(configs)
    with outputs(report, names) as drafts:
        print(write_report(runs, drafts, wanted.figure_format))
    print(f"\nSaved in {report}. comparison.md there has the times, the memory and the plots.")


HOOKS = RunHooks()

if __name__ == "__main__":
    cli.run(main, "compare", HOOKS)
