"""Where Hydra stops: the commands get a config here, and hand dataclasses inward."""

import argparse
import functools
import gc
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast, get_args

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from alexnet.config import first_run, keys
from alexnet.config.keys import compose as compose
from alexnet.config.overrides import given as given
from alexnet.config.overrides import override as override
from alexnet.config.overrides import quote_path, quoted
from alexnet.config.sweeps import Sweep
from alexnet.data.decode import configure_pillow
from alexnet.errors import UserError, require
from alexnet.launch.environment import rank_from_environment
from alexnet.launch.signals import Stopped
from alexnet.memory import keep_freed_memory
from alexnet.runs.run_dirs import holds_a_run
from alexnet.settings.fields import CONF, FigureFormat, parse
from alexnet.system.console import log_to_console
from alexnet.system.files import writing

T = TypeVar("T")
Main = Callable[[DictConfig], object]


class Hooks:
    """Where a command can add to what all commands do. `runs.py` has those for a run's keys."""

    def job_folder(self, sweep: Sweep, job: DictConfig, typed: Mapping[str, Any]) -> Path:
        return sweep.job_folder(job, typed, incidental={"run_dir"})

    def settle(self, config: DictConfig, sweep: Sweep | None) -> None:
        """Complete and check the config, just before the command gets it."""

    def note_failure(self, job: DictConfig, message: str) -> None:
        """A job of a sweep has failed."""

    def after_sweep(self, sweep: Sweep) -> None:
        """All jobs of a sweep have finished or failed."""


# Starting a command


def run(main: Main, command: str, hooks: Hooks | None = None) -> None:
    """Run `main` as a command, configured by `conf/<command>.yaml` and the command line."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves the reporting of errors to us
    os.environ["MPLBACKEND"] = "agg"  # a notebook passes on a backend that only its kernel has
    gc.freeze()  # or every full collection, and the exit, would walk through all of torch's objects
    log_to_console()
    try:
        with keys.config_errors(command):
            _run_with_hydra(main, command, hooks or Hooks())
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (KeyboardInterrupt, Stopped):
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _run_with_hydra(main: Main, command: str, hooks: Hooks) -> None:
    typed = sys.argv[1:]
    flags, others = _flags().parse_known_args(typed)
    overrides = [quote_path(each) for each in others if re.match(r"~|[^-].*=", each)]
    passed_on = [each for each in others if not re.match(r"~|[^-].*=", each)]
    presets = Path(flags.config_dir or CONF).expanduser().absolute()
    require(presets.is_dir(), f"There is no folder {presets}. --config-dir takes one of presets.")
    name = _primary_config(command, presets, flags.config_name)
    is_first_run = name == command and first_run.is_first_run(command, given(overrides))
    speaks = is_first_run and not (flags.cfg or passed_on) and is_first_rank()
    if is_first_run:
        overrides.insert(0, first_run.OVERRIDE)
    if speaks:
        print(first_run.OPENING, file=sys.stderr)
    if presets != CONF:  # Hydra looks into the user's folder first, and then into ours
        overrides.append(f"hydra.searchpath=[{quoted(str(CONF))}]")
    with keys.presets_in(presets):
        sweep = None if passed_on or flags.cfg else Sweep.plan(name, overrides, flags.multirun)
    if sweep:
        overrides.append(override("hydra.sweep.dir", sweep.folder))

    @functools.wraps(main)
    def job(config: DictConfig) -> object:
        return _run_job(main, command, hooks, config, sweep, typed)

    passed_on += ["--multirun"] * bool(sweep) + ["--cfg", flags.cfg] * bool(flags.cfg)
    sys.argv[1:] = [*overrides, *passed_on]
    failure = None
    try:
        hydra.main(str(presets), name, version_base="1.3")(job)()
    except UserError as error:
        failure = error
    except ValueError:  # Optuna raises this if it has no best trial
        require(not sweep or any(sweep.folder.glob("*/metrics.json")), "No job has finished.")
        raise
    if sweep and is_first_rank():
        hooks.after_sweep(sweep)
    if failure:
        raise failure
    if speaks and command != "prepare":
        print(first_run.NEXT_STEPS.format(command=command))


def _flags() -> argparse.ArgumentParser:
    """Those of Hydra's flags that matter here."""
    parser = argparse.ArgumentParser("alexnet", add_help=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp")
    parser.add_argument("--config-name", "-cn")
    # torch.distributed.launch adds this one. It also sets LOCAL_RANK, which is what a rank reads.
    parser.add_argument("--local-rank", "--local_rank")
    return parser


def _primary_config(command: str, presets: Path, name: str | None) -> str:
    """The name to give Hydra. A file of plain values, as a run saves, is laid over the defaults."""
    if name is None and presets == CONF:
        return command
    if name is None:  # Hydra looks for the primary config only in the user's folder and its store
        ConfigStore.instance().store("with_own_presets", {"defaults": [command]})
        return "with_own_presets"
    path = presets / f"{name.removesuffix('.yaml')}.yaml"
    require(path.is_file(), f"There is no {path}. Give the file's folder as --config-dir.")
    values: Any = OmegaConf.load(path)
    if "defaults" in values:
        return name
    if holds_a_run(presets):  # the run may have moved since it saved the file
        values["run_dir"] = str(presets)
    # These groups replace whole what the file says. The others' presets would only mix with it.
    known = keys.known_keys(command)
    groups = [{group: None} for group in ("parallel", "ablation") if group in known]
    defaults = {"defaults": ["command", "_self_", *groups]}
    ConfigStore.instance().store("saved", OmegaConf.merge(defaults, compose(command, []), values))
    return "saved"


def _run_job(
    main: Main,
    command: str,
    hooks: Hooks,
    config: DictConfig,
    sweep: Sweep | None,
    typed: list[str],
) -> object:
    """A single run, or one job of a sweep, which a launcher may have sent to another machine."""
    log_to_console()
    keep_freed_memory()
    configure_pillow()
    job, has_folder = HydraConfig.get(), False
    try:
        with keys.config_errors(command):
            keys.check(command, config)
            keys.refuse_hidden_presets(job.searchpath, job.runtime.choices)
            _settle_folder(hooks, config, sweep)
            has_folder = True
            hooks.settle(config, sweep)
            return main(config)
    except Stopped as stop:
        if command not in ("train", "compare", "reproduce"):
            raise
        _exit_to_resume(stop, command, typed, sweep.folder if sweep else config.run_dir)
    except (UserError, OSError, MemoryError) as error:
        message = str(error)
        if isinstance(error, MemoryError):
            message = f"Out of memory. Lower the sizes and counts in the command. {error}"
        if not sweep:
            sys.exit(f"Error: {message}")
        # The sweep goes on. At its end, Hydra names the first job that failed and raises this.
        print(f"Error: {message}", file=sys.stderr)
        if has_folder:
            hooks.note_failure(config, message)
        raise UserError(message) from None


def _settle_folder(hooks: Hooks, config: DictConfig, sweep: Sweep | None) -> None:
    """Let `run_dir` be the job's folder, if a sweep or one of Hydra's keys decides that."""
    job = HydraConfig.get()
    typed = given([*job.overrides.task, *job.overrides.hydra])
    if not sweep:
        for key in ("hydra.sweep.dir", "hydra.sweep.subdir"):
            require(key not in typed, f"{key} is for a sweep. Add -m, or use run_dir.")
        require(
            "hydra.run.dir" not in typed or ("run_dir" in config and "run_dir" not in typed),
            "hydra.run.dir stands for run_dir, which is given too or is no key of this command.",
        )
    if "run_dir" not in config:
        return
    if sweep and job.sweep.subdir == ".":
        config.run_dir = str(hooks.job_folder(sweep, config, typed))
    elif sweep or (job.run.dir != "." and "run_dir" not in typed):
        config.run_dir = job.runtime.output_dir


def _exit_to_resume(stop: Stopped, command: str, typed: list[str], folder: object) -> NoReturn:
    if is_first_rank():
        folder_keys = ("run_dir=", "hydra.run.dir=", "hydra.sweep.dir=")
        kept = [each for each in typed if not each.startswith(folder_keys)]
        line = shlex.join(
            ["python", "-m", f"alexnet.{command}", *kept, override("run_dir", folder)]
        )
        aim = "resume" if given().get("train.save", True) else "start the unfinished run again"
        print(f"Stopped by {stop.signal.name}. To {aim}:\n{line}", file=sys.stderr, flush=True)
    # submitit requeues the job from its handler, which had to wait until the run was saved.
    handler = signal.getsignal(stop.signal)
    if callable(handler) and stop.signal != signal.SIGINT:
        handler(stop.signal, None)
    sys.exit(128 + stop.signal)


# What a running command may ask


def structured(schema: type[T], config: DictConfig, prefix: str = "", **settled: object) -> T:
    """Check the keys of `config` that a dataclass has fields for, and build it.

    A refusal puts `prefix` before a key. `settled` has the fields that the command has worked out.
    """
    with keys.config_errors():
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    names = [field.name for field in fields(cast(Any, schema))]
    known = {name: values[name] for name in names if name in values}
    return parse(schema, known | settled, prefix)


def output_folder(path: str | Path) -> Path:
    """Make it now, so that a folder that cannot be written shows before the work and not after."""
    require_no_picture(path)
    folder = Path(path).expanduser()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    require(os.access(folder, os.W_OK), f"Cannot write in {folder}. Choose another folder.")
    return folder


def require_no_picture(folder: str | Path | None) -> None:
    path = Path(folder or "").expanduser()
    require(
        (ending := path.suffix[1:].lower()) not in get_args(FigureFormat) or path.is_dir(),
        f"{path} looks like a picture, but this command writes a folder of files.\n"
        f"Name a folder. Where the command draws, figure_format={ending} chooses that format.",
    )


def is_first_rank() -> bool:
    """Of the processes that torchrun or srun has started, only the first prints results."""
    info = rank_from_environment()
    return info is None or info.rank == 0


def is_search() -> bool:
    """Whether this job is a trial of a sweeper that picks a best one, as Optuna's does."""
    job = HydraConfig.get()
    return job.mode == RunMode.MULTIRUN and not job.sweeper["_target_"].endswith(".BasicSweeper")
