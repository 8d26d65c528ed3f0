"""Writing files: each is whole or absent after a crash, and none replaces one of the user's."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from alexnet.errors import UserError, require
from alexnet.signals import IS_POSIX

CHECKSUMS = ".alexnet-checksums.json"


@contextmanager
def atomic_write(path: Path, *, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """Write beside `path`, flush to the disk, and only then take its place.

    The draft's name is fixed, so that killed writers leave no pile of them. Concurrent writers of
    one path need a lock.
    """
    draft = path.with_name(f"{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as and path.exists():
                keep_old_as.unlink(missing_ok=True)  # slow, so not while `path` is away
                path.replace(keep_old_as)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        flush_to_disk(path.parent)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """If the block fails to write, name the file. The error of a full disk does not."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror or error}.\n"
            "What was saved before is intact. Free some space or choose another folder."
        ) from error


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a folder's entries, outlast a power cut."""
    if path.is_dir() and not IS_POSIX:  # Windows opens no folder, and flushes only for a writer
        return
    descriptor = os.open(path, os.O_RDONLY if IS_POSIX else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


# A command replaces only the files that it wrote, which it knows by their checksums.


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
