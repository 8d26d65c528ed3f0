"""What was settled when a pack's source was read. A pack without it has unchecked labels."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from alexnet.files import write_json

NOTES = "plan.json"


@dataclass
class Notes:
    plan: list[str] = field(default_factory=list)  # as it was printed
    aliases: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False  # validation had classes that training lacks
    listing: str = ""  # the source's digest, which an earlier version may have taken otherwise

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((folder / NOTES).read_bytes()))
        return None

    def write(self, folder: Path) -> None:
        write_json(folder / NOTES, asdict(self))
