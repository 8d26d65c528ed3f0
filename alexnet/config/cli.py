"""Where Hydra stops: the commands get a config here, and hand dataclasses inward."""

import argparse
import functools
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from alexnet.config import first_run, keys
from alexnet.config.keys import compose as compose
from alexnet.config.overrides import given as given
from alexnet.config.overrides import override as override
from alexnet.config.overrides import quote_path, quoted
from alexnet.config.sweeps import Sweep
from alexnet.data.config import DataConfig
from alexnet.data.decode import configure_pillow
from alexnet.errors import UserError, require
from alexnet.jobs.resume import DEFINING_KEYS
from alexnet.launch.environment import rank_from_environment
from alexnet.launch.signals import Stopped
from alexnet.memory import keep_freed_memory
from alexnet.model.presets import check_ablation
from alexnet.runs.folder import RunFolder
from alexnet.runs.run_dirs import default_run_dir
from alexnet.settings.fields import CONF, parse
from alexnet.system.console import log_to_console
from alexnet.system.files import write_text, writing
from alexnet.training.config import RunConfig

T = TypeVar("T")
Main = Callable[[DictConfig], object]

# Starting a command


def run(main: Main, command: str, after_sweep: Callable[[Path], None] | None = None) -> None:
    """Run `main` as a command, configured by `conf/<command>.yaml` and the command line.

    `after_sweep` gets a sweep's folder when all of its jobs have finished or failed.
    """
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves the reporting of errors to us
    os.environ["MPLBACKEND"] = "agg"  # a notebook passes on a backend that only its kernel has
    log_to_console()
    try:
        with keys.config_errors(command):
            _run_with_hydra(main, command, after_sweep)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (KeyboardInterrupt, Stopped):
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _run_with_hydra(main: Main, command: str, after_sweep: Callable[[Path], None] | None) -> None:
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
        return _run_job(main, command, config, sweep, typed)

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
    if sweep and after_sweep and is_first_rank():
        after_sweep(sweep.folder)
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
    if RunFolder(presets).machine.exists():  # the run may have moved since it saved the file
        values["run_dir"] = str(presets)
    # These groups replace whole what the file says. The others' presets would only mix with it.
    known = keys.known_keys(command)
    groups = [{group: None} for group in ("parallel", "ablation") if group in known]
    defaults = {"defaults": ["command", "_self_", *groups]}
    ConfigStore.instance().store("saved", OmegaConf.merge(defaults, compose(command, []), values))
    return "saved"


def _run_job(
    main: Main, command: str, config: DictConfig, sweep: Sweep | None, typed: list[str]
) -> object:
    """A single run, or one job of a sweep, which a launcher may have sent to another machine."""
    log_to_console()
    keep_freed_memory()
    configure_pillow()
    job, folder = HydraConfig.get(), None
    try:
        with keys.config_errors(command):
            keys.check(command, config)
            keys.refuse_hidden_presets(job.searchpath, job.runtime.choices)
            _settle_folder(command, config, sweep)
            folder = RunFolder(config.run_dir) if sweep and command == "train" else None
            if "train" in config:
                _settle_run(config, job)
            if command == "train":
                keys.refuse_unused(given(), _unused_keys(config, sweep))
                config.run_dir = config.run_dir or str(default_run_dir())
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
        if folder and not folder.config.exists():  # so that the job keeps its row in the table
            with suppress(UserError), keys.config_errors():
                write_text(folder.config, OmegaConf.to_yaml(config, resolve=True))
                folder.note_failure(message)
        raise UserError(message) from None


def _settle_folder(command: str, config: DictConfig, sweep: Sweep | None) -> None:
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
        earlier = sweep.earlier_run(config) if command == "train" else None
        config.run_dir = str(earlier or sweep.job_folder(config, typed))
    elif sweep or (job.run.dir != "." and "run_dir" not in typed):
        config.run_dir = job.runtime.output_dir


def _settle_run(config: DictConfig, job: Any) -> None:
    """Take the net of `train.init_from`, and try the ablation on it. `job` is Hydra's own node."""
    keys.take_model(config, job.overrides.task)
    ablation = job.runtime.choices.get("ablation")
    if ablation not in (None, "none") and not _resumes(config):
        check_ablation(ablation, structured(RunConfig, config).model)
        overrides = [*job.overrides.hydra, *job.overrides.task, "ablation=none"]
        control = hydra.compose(job.job.config_name, overrides)
        keys.take_model(control, overrides)
        keys.require_an_effect(ablation, config, control, _unused_keys(config))


def _unused_keys(config: DictConfig, sweep: Sweep | None = None) -> dict[str, str]:
    """A key of a sweep needs to act in only some of its jobs."""
    runs = [structured(RunConfig, config)]
    for other in sweep.samples if sweep else ():
        with suppress(UserError):  # that job will say so itself
            runs.append(structured(RunConfig, other))
    unused = keys.unused_keys(*runs)
    if _resumes(config):
        return {key: why for key, why in unused.items() if not key.startswith(DEFINING_KEYS)}
    return unused


def _resumes(config: DictConfig) -> bool:
    """Such a run must repeat the keys that it began with, even those that have no effect."""
    return bool(config.run_dir) and RunFolder(str(config.run_dir)).last.exists()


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


def structured(schema: type[T], config: DictConfig, **settled: object) -> T:
    """Check the keys of `config` that a dataclass has fields for, and build it.

    `settled` has the fields that the command has worked out by itself.
    """
    with keys.config_errors():
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    names = [field.name for field in fields(cast(Any, schema))]
    known = {name: values[name] for name in names if name in values}
    return parse(schema, known | settled, "data." if schema is DataConfig else "")


def output_folder(path: str | Path) -> Path:
    """Make it now, so that a folder that cannot be written shows before the work and not after."""
    folder = Path(path).expanduser()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    require(os.access(folder, os.W_OK), f"Cannot write in {folder}. Choose another folder.")
    return folder


def is_first_rank() -> bool:
    """Of the processes that torchrun or srun has started, only the first prints results."""
    info = rank_from_environment()
    return info is None or info.rank == 0


def is_search() -> bool:
    """Whether this job is a trial of a sweeper that picks a best one, as Optuna's does."""
    job = HydraConfig.get()
    return job.mode == RunMode.MULTIRUN and not job.sweeper["_target_"].endswith(".BasicSweeper")


def compose_run(overrides: Sequence[str]) -> DictConfig:
    """What `alexnet train` would run with, after the same checks, for a program of one's own."""
    with keys.config_errors(), keys.presets_in(CONF):
        words = [quote_path(each) for each in overrides]
        typed = given(words)
        for key in typed:
            require(not key.startswith("hydra"), f"{key} is for the command line. Leave it out.")
        config = hydra.compose("train", words, return_hydra_config=True)
        with open_dict(config):
            job = config.pop("hydra")
        keys.check("train", config)
        _settle_run(config, job)
        if "parallel" not in typed:  # `fit` may yet be passed a strategy that reads these keys
            typed = {key: each for key, each in typed.items() if not key.startswith("parallel.")}
        keys.refuse_unused(typed, _unused_keys(config))
        return config
