"""What a change of a key means for a run. Each key's field says that, as in `Defining[int]`."""

from dataclasses import is_dataclass
from enum import Enum, auto
from typing import Annotated, Any, TypeVar, get_type_hints

T = TypeVar("T")


class Role(Enum):
    """A key without a role may change on a resume, but tells two runs apart in a table."""

    DEFINING = auto()  # with another value it is another experiment, so a resume is refused
    CHOOSES_IMAGES = auto()  # it may change on a resume, if the images stay the same
    INCIDENTAL = auto()  # it says where, how fast or how far a run goes, or how it is scored


Defining = Annotated[T, Role.DEFINING]
ChoosesImages = Annotated[T, Role.CHOOSES_IMAGES]
Incidental = Annotated[T, Role.INCIDENTAL]


def keys_with(role: Role, schema: Any, prefix: str = "") -> tuple[str, ...]:
    """The dotted keys of a config's dataclass that have this role. One may be a whole group."""
    keys: list[str] = []
    for name, hint in get_type_hints(schema, include_extras=True).items():
        if role in getattr(hint, "__metadata__", ()):
            keys.append(prefix + name)
        elif is_dataclass(hint):
            keys += keys_with(role, hint, f"{prefix}{name}.")
    return tuple(keys)
