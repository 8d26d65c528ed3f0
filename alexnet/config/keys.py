"""Composing a command's config, and refusing the keys in it that would have no effect.

The dataclasses check the values.
"""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from alexnet.config.overrides import given
from alexnet.errors import UserError, require
from alexnet.launch.environment import rank_from_environment
from alexnet.model.presets import configure_model
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.settings.fields import CONF, flatten
from alexnet.training.config import RunConfig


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


# The `model` keys that a run takes from the checkpoint that it starts from


def take_model(raw: DictConfig, overrides: Sequence[str] | None = None) -> None:
    """Set the `model` keys to those of `train.init_from`, where they come with its weights.

    `overrides` stand for the command line, in a program that has none.
    """
    if not OmegaConf.select(raw, "train.init_from"):
        return
    typed = given(overrides)
    if "model" in typed or raw.model.name != "original":
        return
    source = _source(raw)
    if source is None or not (raw.train.inherit_model or source.model_config.relative_keys):
        return
    # What an ablation or the command line has changed is applied to the checkpoint's net.
    original = flatten(asdict(configure_model("original")), "model.")
    changed = {key: now for key, was in original if (now := OmegaConf.select(raw, key)) != was}
    for key, value in source.config["model"].items():
        OmegaConf.update(raw, f"model.{key}", value, merge=False)
    for key, value in (changed | typed).items():
        if key.startswith("model."):
            OmegaConf.update(raw, key, value)


def _source(raw: DictConfig) -> Checkpoint | None:
    """A run that is resumed no longer needs the file that it started from."""
    paths: list[str | Path] = [str(raw.train.init_from)]
    if raw.run_dir:
        folder = RunFolder(str(raw.run_dir))
        paths += [folder.last, folder.previous]
    for path in paths:
        with suppress(UserError):
            return Checkpoint.load(path)
    return None  # the run explains this, if it needs the file


# Keys that the other settings leave unused


def unused_keys(*runs: RunConfig) -> dict[str, str]:
    """The keys that none of these runs reads, each with the reason."""
    first, *others = map(_unused_in, runs)
    return {key: reason for key, reason in first.items() if all(key in each for each in others)}


def _unused_in(run: RunConfig) -> dict[str, str]:
    recipe, model, parallel = run.recipe, run.model, run.parallel
    is_alone = parallel.name == "auto" and not parallel.world_size and not rank_from_environment()
    past_the_end = (
        f"it lies past recipe.epochs={recipe.epochs}, on whose scale the milestones are counted"
    )
    rules: list[tuple[object, str, str]] = [  # when, which keys, and why
        (max(recipe.lr_drops, default=0) > recipe.epochs, "recipe.lr_drops", past_the_end),
        *(
            ((getattr(recipe, key) or 0) > recipe.epochs, f"recipe.{key}", past_the_end)
            for key in ("colour_noise_off", "conv1_slowed", "conv1_frozen")
        ),
        (recipe.schedule == "cosine", "recipe.lr_drops", "recipe.schedule is cosine"),
        (
            recipe.optimizer != "sgd",
            "recipe.bias_lr recipe.rate_in_velocity",
            f"recipe.optimizer is {recipe.optimizer}",
        ),
        (recipe.scale_lr, "recipe.warmup", "recipe.scale_lr always warms up"),
        (not (recipe.warmup or recipe.scale_lr), "recipe.warmup_epochs", "recipe.warmup is false"),
        (
            not recipe.plateau.drops,
            "recipe.plateau.patience recipe.plateau.min_gain",
            "recipe.plateau.drops is 0",
        ),
        (
            not recipe.weight_decay,
            "recipe.decay_biases recipe.decay_multipliers",
            "recipe.weight_decay is 0",
        ),
        (
            not recipe.colour_noise,
            "recipe.colour_divisor recipe.colour_noise_off",
            "recipe.colour_noise is 0",
        ),
        (run.data.classes, "data.max_classes", "data.classes takes its place"),
        (not run.train.save, "train.checkpoint_minutes", "train.save is false"),
        (model.layers, "train.compile", "it compiles only AlexNet's norms"),
        (not model.dropout, "recipe.dropout_masks", "model.dropout is 0"),
        (
            parallel.name not in ("pipeline", "auto"),
            "parallel.cut parallel.micro_batches",
            "only parallel=pipeline has stages",
        ),
        (
            parallel.name == "single" or parallel.world_size == 1 or is_alone,
            "parallel.link",
            "a single rank sends nothing",
        ),
    ]
    unused = {key: reason for applies, keys, reason in rules if applies for key in keys.split()}
    return unused | model.unused_keys()


def refuse_unused(typed: Mapping[str, Any], unused: Mapping[str, str]) -> None:
    """Refuse a `typed` key that is `unused`, unless it is typed only to be switched off."""
    for key, value in flatten(typed):
        if key in unused and value not in (None, []):
            raise UserError(f"{key} would have no effect, since {unused[key]}. Leave it out.")


def require_an_effect(
    ablation: str, config: DictConfig, control: DictConfig, unused: Collection[str]
) -> None:
    """`control` is `config` without the ablation."""
    changed = differing_keys(*(flat_settings(each, resolve=False) for each in (config, control)))
    require(
        changed - {"run_dir", *unused},
        f"ablation={ablation} would change nothing: the other settings leave that out already, or "
        "put it back.\nChoose another ablation, or ablation=none for the control.",
    )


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
            return f"The config file has settled the {key}. Change single keys, such as seed=1."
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
