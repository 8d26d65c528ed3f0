"""Failures that the user can mend. The commands print them without a traceback."""

import importlib
from collections.abc import Collection
from types import ModuleType


class UserError(Exception):
    """Its message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{key}={value} is not one of: {', '.join(map(str, choices))}.")


def require_at_least(minimum: float, values: dict[str, float | None]) -> None:
    """Check config values, given by key. A key that is unset passes; NaN does not."""
    for key, value in values.items():
        require(value is None or value >= minimum, f"{key}={value} must be at least {minimum}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the '{extra}' extra ({error}).\n"
            f'In a clone of the project, run: pip install ".[{extra}]"'
        ) from error
