"""The KEY=VALUE words of a command line, which Hydra calls overrides."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser

from alexnet.errors import require

_PATH_KEYS = (
    *("run_dir", "checkpoint", "image", "images", "output", "sweep", "source"),
    *("data.root", "data.cache_dir", "data.train", "data.val", "data.labels"),
    *("train.init_from", "hydra.run.dir", "hydra.sweep.dir"),
    *("roots.cifar10", "roots.imagenette", "roots.mini_imagenet", "roots.imagenet"),
)


def given(overrides: Sequence[str] | None = None) -> dict[str, Any]:
    """The groups and keys that `overrides` set, or else those of the running command."""
    if overrides is None:
        overrides = HydraConfig.get().overrides.task if HydraConfig.initialized() else []
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {each.key_or_group: each.value() for each in parsed}


def override(key: str, text: object) -> str:
    """An override that Hydra reads back as exactly this text."""
    return f"{key}={quoted(str(text))}"


def quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[\w./-]+", text, flags=re.ASCII)
    if is_plain and given([f"key={text}"])["key"] == text:  # and not a number, true or null
        return text
    escaped = re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), text)
    return f"'{escaped}'"


def quote_path(argument: str) -> str:
    """Let paths hold `=`, brackets, accents and `~`, which Hydra's grammar takes only in quotes."""
    key, _, value = argument.partition("=")
    require(
        value or not argument.endswith("="),
        f"{key} is empty. Give it a value, or leave the key out.",
    )
    path = os.path.expanduser(value)  # noqa: PTH111
    require(
        not path.startswith("~") or key not in _PATH_KEYS,
        f"{argument} starts with a home folder that cannot be found. Give the whole path.",
    )
    # These two may also be a count or a list.
    if key in ("classes", "data.classes") and os.path.isfile(path):  # noqa: PTH113
        return override(key, value)
    if key not in _PATH_KEYS:
        return argument
    if (listed := re.fullmatch(r"\[(.+)\]", value)) and (paths := _existing_paths(listed[1])):
        return f"{key}=[{','.join(map(quoted, paths))}]"
    is_syntax = value[:1] in "'\"[" or value == "null" or "," in value or "${" in value
    if os.access(path, os.F_OK):  # and so a ${ in it is no interpolation
        return override(key, value.replace("${", r"\${"))
    return argument if is_syntax else override(key, value)


def _existing_paths(text: str) -> list[str] | None:
    """Split at the commas between paths. A sweep's folders have others in their names."""
    for end in reversed([comma.start() for comma in re.finditer(",|$", text)]):
        first, rest = text[:end].strip(), text[end + 1 :]
        if os.access(os.path.expanduser(first), os.F_OK):  # noqa: PTH111
            others = _existing_paths(rest) if rest else []
            if others is not None:
                return [first, *others]
    return None
