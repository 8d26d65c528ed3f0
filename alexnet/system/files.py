"""Writing files: each is whole or absent after a crash, and none replaces one of the user's."""

import hashlib
import json
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from alexnet.errors import UserError, require

IS_POSIX = hasattr(signal, "SIGUSR1")
CHECKSUMS = ".alexnet-checksums.json"
_DRAFTS = ".alexnet-drafts-"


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
def outputs(
    folder: Path, names: Sequence[str], is_ours: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """Yield a place to write some of these files in, and move them into `folder` at the end.

    One that the block does not write is stale, and is removed. If one has changed meanwhile, all
    stay as they are. `is_ours` knows our file by its content, so that no checksum need be kept.
    """
    require_own_files(folder, names, is_ours)
    before = _states(folder, names)
    with _drafts_in(folder) as drafts:
        yield drafts
        with writing(folder), _locked(folder):
            if changed := [
                name for name, now in _states(folder, names).items() if now != before[name]
            ]:
                aside = drafts.rename(folder / drafts.parent.name.replace(_DRAFTS, "results-"))
                raise UserError(
                    f"{folder / changed[0]} was written meanwhile, and is left as it is.\n"
                    f"This command's results are in {aside}."
                )
            _put_in_place(drafts, folder, names, keeps_checksums=is_ours is None)


def _put_in_place(drafts: Path, folder: Path, names: Sequence[str], keeps_checksums: bool) -> None:
    written, known = _existing(drafts, names), _checksums(folder)
    new = {name: _checksum(drafts / name) for name in written if keeps_checksums}
    if new:  # after a kill between these steps, the old file and the new one both count as ours
        both = {name: f"{known.get(name, '')} {each}" for name, each in new.items()}
        write_json(folder / CHECKSUMS, known | both)
    for name in names:
        if name in written:
            (folder / name).parent.mkdir(exist_ok=True)
            (drafts / name).replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
    if new:
        write_json(folder / CHECKSUMS, {k: known[k] for k in known if k not in names} | new)
    flush_to_disk(folder)


@contextmanager
def _drafts_in(folder: Path) -> Iterator[Path]:
    """A hidden folder, which its writer holds a lock on. Those that nobody holds are removed."""
    with ExitStack() as stack:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with _locked(folder):
                for abandoned in folder.glob(f"{_DRAFTS}*"):
                    with suppress(Timeout, OSError), FileLock(abandoned / "lock", timeout=0):
                        shutil.rmtree(abandoned)
                own = Path(tempfile.mkdtemp(prefix=_DRAFTS, dir=folder))
                stack.callback(shutil.rmtree, own, ignore_errors=True)
                stack.enter_context(FileLock(own / "lock"))
            (own / "files").mkdir()
        yield own / "files"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Against other commands, where the system can lock a folder. This leaves no file in it."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _states(folder: Path, names: Sequence[str]) -> dict[str, object]:
    found = {name: (folder / name).stat() for name in _existing(folder, names)}
    states = {name: (each.st_ino, each.st_size, each.st_mtime_ns) for name, each in found.items()}
    return {name: states.get(name) for name in names}


def require_own_files(
    folder: Path, names: Sequence[str], is_ours: Callable[[Path], bool] | None = None
) -> None:
    known = _checksums(folder)
    for name in _existing(folder, names):
        path = folder / name
        require_replaceable(
            path, is_ours(path) if is_ours else _checksum(path) in known.get(name, "")
        )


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
