"""Where Hydra stops: entry modules get a config here and hand dataclasses inward."""

import functools
import hashlib
import inspect
import os
import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from alexnet.config_checks import describe_unknown_key, require_sound_values
from alexnet.console import log_to_console
from alexnet.data.decode import configure_pillow
from alexnet.errors import UserError, require
from alexnet.files import writing
from alexnet.memory import keep_freed_memory
from alexnet.quoting import override as override
from alexnet.quoting import quote_path as quote_path
from alexnet.settings import CONF, flatten, parse
from alexnet.signals import Stopped

T = TypeVar("T")


def run(main: Callable[[DictConfig], object], config_name: str) -> None:
    """Run `main` as a command, configured by `conf/<config_name>.yaml` and the command line."""
    # Another program's `main` may read keys of its own.
    is_ours = getattr(inspect.getmodule(main), "__package__", None) == "alexnet"

    @functools.wraps(main)
    def job(config: DictConfig) -> object:
        with _as_a_job(config_name):
            if is_ours:
                check(config_name, config)
            return main(config)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves the reporting of errors to us
    os.environ["MPLBACKEND"] = "agg"  # a notebook passes on a backend that only its kernel has
    try:
        with config_errors(config_name):
            sys.argv[1:] = map(quote_path, _without_local_rank(sys.argv[1:]))
            hydra.main(str(CONF), config_name, version_base="1.3")(job)()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (KeyboardInterrupt, Stopped):
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _without_local_rank(arguments: list[str]) -> list[str]:
    """torch.distributed.launch adds this argument, and also sets LOCAL_RANK, which is read."""
    return [each for each in arguments if not re.fullmatch(r"--local[-_]rank=\d+", each)]


@contextmanager
def _as_a_job(command: str) -> Iterator[None]:
    log_to_console()
    keep_freed_memory()
    configure_pillow()
    try:
        with config_errors(command):
            yield
    except (UserError, OSError, MemoryError) as error:
        message = str(error)
        if isinstance(error, MemoryError):
            message = f"Out of memory. Lower the sizes and counts in the command. {error}"
        print(f"Error: {message}", file=sys.stderr)
        if not sweep_job_folder():
            sys.exit(1)
        # The sweep goes on. At its end, Hydra names the first job that failed and raises this.
        raise UserError(message) from None


def compose(command: str, overrides: list[str], *, with_hydra: bool = False) -> DictConfig:
    """What a command would run with, for a program that Hydra does not start."""
    running = GlobalHydra.instance().hydra  # the program may be a Hydra app of its own
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return hydra.compose(command, overrides, return_hydra_config=with_hydra)
    finally:
        GlobalHydra.instance().hydra = running


def compose_run(overrides: Sequence[str]) -> DictConfig:
    """What `alexnet train` would run with, for a program that Hydra does not start."""
    from alexnet.inherited_keys import take_model

    with config_errors():
        words = [quote_path(each) for each in overrides]
        config = compose("train", words)
        check("train", config)
        take_model(config, words)
        return config


def check(command: str, config: DictConfig) -> None:
    """Refuse a key that nothing reads, and a value that is empty, infinite or absurdly large."""
    known, written = known_keys(command), OmegaConf.to_container(config)
    for key, _ in flatten(cast(Any, written)):
        is_group = any(each.startswith(f"{key}.") for each in known)
        is_interpolated = f"${{{key}}}" in str(written)
        if not (_is_known(key, known) or is_group or is_interpolated):
            raise UserError(describe_unknown_key(key, known, command))
    require_sound_values(OmegaConf.to_container(config, resolve=True))


def _is_known(key: str, known: set[str]) -> bool:
    """A key whose value is a table, such as `model.layers`, takes any keys within it."""
    return key in known or ".".join(key.split(".")[:2]) in known


@functools.cache
def known_keys(command: str) -> set[str]:
    """The keys of the command's defaults, and of every preset that can take their place."""
    config: Any = OmegaConf.to_container(compose(command, [], with_hydra=True))
    groups = [each for each in config.pop("hydra")["runtime"]["choices"] if each.isalpha()]
    known = {*groups, *(key for key, _ in flatten(config))}
    for group in groups:
        for path in CONF.glob(f"{group}/*.yaml"):
            text = path.read_text("utf-8")
            prefix = "" if text.startswith("# @package _global_") else f"{group}."
            keys = (key for key, _ in flatten(yaml.safe_load(text) or {}, prefix))
            known |= {key for key in keys if not key.endswith("defaults")}
    return known


@contextmanager
def config_errors(command: str = "train") -> Iterator[None]:
    """Turn what Hydra and OmegaConf raise for a mistaken key into a `UserError`."""
    try:
        yield
    except MissingMandatoryValue as error:
        raise UserError(f"add {error.full_key}=... to the command.") from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        if "is not a ListConfig" in cause:
            cause = f"It takes a list, as in '{error.full_key}=[A,B]'."
        raise UserError(f"{error.full_key}: {cause}") from None
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read {error.override}. Write KEY=VALUE, or \"KEY='VALUE'\" if the value holds "
            "signs such as = or brackets."
        ) from None
    except HydraException as error:
        raise UserError(_in_plain_words(error, command)) from None
    except ValueError as error:
        if str(error).startswith("Config group override"):
            raise UserError("A group, such as model or data, takes the name of a preset.") from None
        raise


def _in_plain_words(error: HydraException, command: str) -> str:
    message, cause = str(error).partition("\nConfig search path")[0].strip(), error.__cause__
    if refused := re.match(r"Could not override '(.+?)'", message):
        key = str(getattr(cause, "full_key", None) or refused[1])
        key = max(key, refused[1], key=len)  # the cause may name a key within it, or its group
        if not _is_known(key, known_keys(command)):  # Hydra would advise adding it with a +
            return describe_unknown_key(key, known_keys(command), command)
    if group := re.match(r"Multiple values for (\w+)", message):
        return f"Give {group[1]}=... once, and without a +."
    if isinstance(cause, OmegaConfBaseException):
        return f"{message}: {str(cause).splitlines()[0]}"
    return message


def structured(schema: type[T], config: DictConfig) -> T:
    """Check the keys of `config` that a dataclass has fields for, and build it."""
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    names = [field.name for field in fields(cast(Any, schema))]
    return parse(schema, {name: values[name] for name in names if name in values})


def given(overrides: list[str] | None = None) -> dict[str, Any]:
    """The groups and keys on the command line."""
    if overrides is None:
        overrides = list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {each.key_or_group: each.value() for each in parsed}


def output_folder(path: str | Path) -> Path:
    """Make it now, so that a folder that cannot be written shows before the work and not after."""
    folder = Path(path).expanduser()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    require(os.access(folder, os.W_OK), f"Cannot write in {folder}. Choose another folder.")
    return folder


def sweep_job_folder() -> str | None:
    hydra_config = HydraConfig.get()
    return hydra_config.runtime.output_dir if hydra_config.mode == RunMode.MULTIRUN else None


@contextmanager
def resumable(command: str, run_dir: str, *, speaks: bool = True) -> Iterator[None]:
    """If a signal stops the block, print the command that resumes it, and exit."""
    try:
        yield
    except Stopped as stop:
        if speaks:
            line = shlex.join(_resuming_command(command, run_dir))
            print(f"Stopped by {stop.signal.name}. To resume:\n{line}", file=sys.stderr, flush=True)
        # submitit requeues the job from its handler, which had to wait until the run was saved.
        handler = signal.getsignal(stop.signal)
        if callable(handler) and stop.signal != signal.SIGINT:
            handler(stop.signal, None)
        sys.exit(128 + stop.signal)


def _resuming_command(command: str, run_dir: str) -> list[str]:
    hydra_config = HydraConfig.get()
    arguments = sys.argv[1:]
    if sweep_job_folder():
        if "submitit" in sys.argv[0]:  # this job's command line is not the sweep's
            arguments = list(hydra_config.overrides.task)
        else:
            run_dir = hydra_config.sweep.dir
    kept = [each for each in arguments if not each.startswith(("run_dir=", "hydra.sweep.dir="))]
    return ["python", "-m", f"alexnet.{command}", *kept, override("run_dir", run_dir)]


def _job_name(overrides: Any) -> str:
    """A sweep job's folder: the same for the same overrides, whatever the job's number."""
    given = sorted(each for each in overrides if not each.startswith("run_dir="))
    parts = [
        re.sub(r"[^\w=,.+-]", "", re.sub(r"=.*/", "=", each), flags=re.ASCII) for each in given
    ]
    while len(",".join(parts)) > 200:  # file systems allow 255
        parts.remove(max(parts, key=len))
    full, name = ",".join(given), ",".join(parts)
    if name == full:
        return name or "default"
    return f"{name}-{hashlib.sha256(full.encode(errors='replace')).hexdigest()[:8]}"


def _sweep_dir(run_dir: str | None, now: str) -> str:
    return str(Path(str(run_dir or f"runs/{now}")).expanduser())


OmegaConf.register_new_resolver("sweep_dir", _sweep_dir, replace=True)
OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
