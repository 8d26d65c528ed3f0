"""Files that are whole or absent, whenever the process or the machine dies."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from alexnet.errors import UserError
from alexnet.signals import IS_POSIX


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
