"""Composing a command's config, and refusing the keys in it that would have no effect.

The dataclasses check the values.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from alexnet.errors import UserError, require
from alexnet.settings.fields import CONF, flatten


def compose(command: str, overrides: list[str], *, with_hydra: bool = False) -> DictConfig:
    """What a command would run with, for a program that Hydra does not start."""
    with presets_in(CONF):
        return hydra.compose(command, overrides, return_hydra_config=with_hydra)


@contextmanager
def presets_in(folder: Path) -> Iterator[None]:
    running = GlobalHydra.instance().hydra  # the program may be a Hydra app of its own
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(folder), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = running


def flat_settings(config: DictConfig, *, resolve: bool = True) -> dict[str, Any]:
    return dict(flatten(cast(Any, OmegaConf.to_container(config, resolve=resolve))))


def differing_keys(first: Mapping[str, Any], second: Mapping[str, Any]) -> set[str]:
    return {key for key in {*first, *second} if first.get(key) != second.get(key)}


# Keys that would have no effect


def refuse_unused(typed: Mapping[str, Any], unused: Mapping[str, str]) -> None:
    """Refuse a `typed` key that is `unused`, unless it is typed only to be switched off."""
    for key, value in flatten(typed):
        if key in unused and value not in (None, []):
            raise UserError(f"{key} would have no effect, since {unused[key]}. Leave it out.")


def refuse_hidden_presets(search_path: Sequence[str], chosen: Mapping[str, str]) -> None:
    """Unlike --config-dir, the folders of `hydra.searchpath` come after the built-in presets."""
    for folder in (Path(each.removeprefix("file://")) for each in search_path):
        for group, name in chosen.items():
            theirs, ours = (each / group / f"{name}.yaml" for each in (folder, CONF))
            require(
                folder == CONF or not (theirs.exists() and ours.exists()),
                f"The built-in {group}={name} hides {theirs}. Rename it, or use --config-dir.",
            )


# Keys that do not exist, and words that cannot be read


def check(command: str, config: DictConfig) -> None:
    """Refuse a key that nothing reads."""
    known, written = known_keys(command), OmegaConf.to_container(config)
    for key, _ in flatten(cast(Any, written)):
        is_group = any(each.startswith(f"{key}.") for each in known)
        is_interpolated = f"${{{key}}}" in str(written)
        if not (_is_known(key, known) or is_group or is_interpolated):
            raise UserError(_describe_unknown_key(key, command))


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
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    except OverrideParseException as error:
        raise UserError(_describe_unreadable_word(error.override, command)) from None
    except HydraException as error:
        raise UserError(_in_plain_words(error, command)) from None
    except yaml.YAMLError as error:
        raise UserError(f"A config file is not valid YAML: {error}") from None
    except ValueError as error:
        if str(error).startswith("Config group override"):
            raise UserError("A group, such as model or data, takes the name of a preset.") from None
        raise


def _in_plain_words(error: HydraException, command: str) -> str:
    message, cause = str(error).partition("\nConfig search path")[0].strip(), error.__cause__
    if refused := re.match(r"Could not override '(.+?)'", message):
        key = str(getattr(cause, "full_key", None) or refused[1])
        key = max(key, refused[1], key=len)  # the cause may name a key within it, or its group
        # Hydra would advise adding either of these with a +.
        if not _is_known(key, known_keys(command)):
            return _describe_unknown_key(key, command)
        if "No match in the defaults list" in message:
            return f"A saved config cannot take another {key}. Override single keys, as in seed=1."
    if group := re.match(r"Multiple values for (\w+)", message):
        return f"Give {group[1]}=... once, and without a +."
    if isinstance(cause, OmegaConfBaseException):
        return f"{message}: {str(cause).splitlines()[0]}"
    return message


def _describe_unreadable_word(word: str, command: str) -> str:
    key, thing = ("checkpoint", "net") if word.endswith(".pt") else ("images", "image")
    if "=" not in word and key in known_keys(command):
        return f"Give the {thing} as {key}={word}"
    return (
        f"Cannot read {word}. Write KEY=VALUE, or \"KEY='VALUE'\" if the value holds signs such "
        "as = or brackets."
    )


def _describe_unknown_key(key: str, command: str) -> str:
    def likeness(other: str) -> float:
        """The last part of a key counts twice."""
        last_parts = key.rpartition(".")[2], other.rpartition(".")[2]
        whole, last = SequenceMatcher(None, key, other), SequenceMatcher(None, *last_parts)
        return whole.ratio() + 2 * last.ratio()

    best = sorted(sorted(known_keys(command)), key=likeness, reverse=True)[:3]
    nearest = [other for other in best if likeness(other) >= 0.9 * likeness(best[0])]
    return (
        f"alexnet {command} has no key {key}. The nearest is {' or '.join(nearest)}.\n"
        f"alexnet {command} --cfg job lists all of its keys."
    )
