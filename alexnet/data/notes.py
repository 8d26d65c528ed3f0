"""What was settled when a pack's source was read. A pack without it has unchecked labels."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from alexnet.files import write_json

NOTES = "plan.json"
VERSION = 2  # raise it when the readers check more, and each pack is checked once again


@dataclass
class Notes:
    plan: list[str] = field(default_factory=list)  # as it was printed
    aliases: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False  # validation had classes that training lacks
    listing: str = ""  # the source's digest, which an earlier version may have taken otherwise
    warnings: list[str] = field(default_factory=list)  # repeated at every start
    version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((folder / NOTES).read_bytes()))
        return None

    def write(self, folder: Path) -> None:
        write_json(folder / NOTES, asdict(self) | {"version": VERSION})


def is_checked(folder: Path) -> bool:
    """Whether this version's readers have seen the pack's source."""
    return (Notes.read(folder) or Notes()).version >= VERSION
