"""The config's dataclasses, whose keys, types and ranges pydantic checks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from alexnet.errors import UserError

T = TypeVar("T")

# A wheel carries the presets inside the package, and a clone has them at the top level.
_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it takes a number")
    return value


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


PathText = Annotated[str, BeforeValidator(_as_text)]
# The upper limits catch slips. They promise no memory.
Integer = Annotated[int, BeforeValidator(_refuse_bool)]
Number = Annotated[float, BeforeValidator(_refuse_bool)]
PositiveInt = Annotated[Integer, Field(ge=1, le=10**9)]
NonNegativeInt = Annotated[Integer, Field(ge=0, le=10**9)]
NonNegativeFloat = Annotated[Number, Field(ge=0, le=10**9)]
Share = Annotated[Number, Field(ge=0, lt=1)]
FigureFormat = Literal["png", "svg", "pdf"]
Seed = Annotated[Integer, Field(ge=0, lt=2**64)]

_RULES = ConfigDict(
    extra="forbid",
    validate_assignment=True,
    allow_inf_nan=False,
    str_min_length=1,
    coerce_numbers_to_str=True,
    defer_build=True,
)


@dataclass_transform(field_specifiers=(field,))
def settings(cls: type[T]) -> type[T]:
    """Make a dataclass of config keys, which are checked when they are given and when assigned.

    A rule that spans several keys belongs in `__post_init__`, which an assignment does not run.
    """
    checked: Any = dataclass(cls, config=_RULES)
    assign = checked.__setattr__

    def assign_or_refuse(self: object, key: str, value: object) -> None:
        with _as_user_error():
            assign(self, key, value)
        vars(self).pop(f"{key}_is_a_default", None)  # see `configure`

    checked.__setattr__ = assign_or_refuse
    return cls


def parse(schema: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a dataclass from nested plain values. A refusal puts `prefix` before the key."""
    with _as_user_error(prefix):
        return TypeAdapter(schema).validate_python(values)


@contextmanager
def _as_user_error(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        key = prefix + ".".join(map(str, fault["loc"]))
        messages = {
            "missing": f"{key} is missing. Add {key}=... to the command.",
            "string_too_short": f"{key} is empty. Give it a value, or leave the key out.",
            "list_type": f"{key} takes a list, as in '{key}=[A,B]'.",
            "finite_number": f"{key}={fault['input']} must be a finite number.",
            "no_such_attribute": f"There is no key {key}.",
            "unexpected_keyword_argument": f"There is no key {key}.",
        }
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        other = f"{key}={fault['input']} is refused: {reason}."
        raise UserError(messages.get(fault["type"], other)) from None


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A config's values by their dotted keys."""
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
