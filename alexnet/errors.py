"""Failures that the user can mend. The commands print them without a traceback."""

import importlib
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import ModuleType

logger = logging.getLogger(__name__)


class UserError(Exception):
    """Its message names the cause and the remedy."""


class Diverged(UserError):
    """A run's loss or weights are no longer finite. A search may go on with other settings."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, f"{key}={value} is not one of: {', '.join(map(str, choices))}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs the '{extra}' extra ({error}).\n"
            f'In a clone of the project, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def fall_back(route: str) -> Iterator[None]:
    """If the block fails, warn and go on. `route` names the optional backend that it sets up."""
    try:
        yield
    except Exception as error:  # compilers and drivers fail in many ways
        reason = str(error).strip().partition("\n")[0]
        # Ranks other than the first show only errors, and this may have failed on one alone.
        level = logging.WARNING if logger.isEnabledFor(logging.WARNING) else logging.ERROR
        logger.log(level, f"Going without {route}. {type(error).__name__}: {reason}")
