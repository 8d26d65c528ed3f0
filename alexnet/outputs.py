"""A command replaces only the files that it wrote, which it knows by their checksums."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from alexnet.errors import require
from alexnet.files import write_json

CHECKSUMS = ".alexnet-checksums.json"


@contextmanager
def own_files(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Let the block write these files, unless that would replace one of the user's."""
    require_own_files(folder, names)
    try:
        yield
    finally:
        if written := {name: _checksum(folder / name) for name in _existing(folder, names)}:
            write_json(folder / CHECKSUMS, _checksums(folder) | written)


def require_own_files(folder: Path, names: Sequence[str]) -> None:
    known = _checksums(folder)
    for name in _existing(folder, names):
        require_replaceable(folder / name, known.get(name) == _checksum(folder / name))


def require_replaceable(path: Path, is_ours: bool) -> None:
    require(
        is_ours or not path.exists() or not path.stat().st_size,
        f"{path} would be lost: this command did not write it, or it has been changed since.\n"
        "Move it away, or write to another place.",
    )


def _existing(folder: Path, names: Sequence[str]) -> list[str]:
    return [name for name in names if (folder / name).exists()]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksums(folder: Path) -> dict[str, str]:
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads((folder / CHECKSUMS).read_text()))
    return {}
