"""Bytes inside files inside files. Nothing is extracted, and no member's name becomes a path."""

import io
import itertools
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from alexnet.errors import UserError

CHUNK = 1 << 18
_FAULTS = (
    *(OSError, EOFError, UnicodeDecodeError),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


class DamagedArchiveError(UserError):
    pass


@contextmanager
def noticing_damage(title: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, RuntimeError) as error:  # a zip's password, or its method
        raise DamagedArchiveError(f"Cannot read {title}: {error}.\nUnpack it first.") from error
    except _FAULTS as error:
        raise DamagedArchiveError(
            f"{title} is cut short or damaged ({str(error).splitlines()[0].rstrip(':.')}).\n"
            "Download or copy it again."
        ) from error


class Container:
    """Gives the bytes at a place. It opens when it is read, and may be read again after `close`."""

    def __init__(self, title: str, parent: "Container | None") -> None:
        self.title, self.parent = title, parent
        self.path: str = parent.path if parent else title  # of the file on the disk

    def read(self, start: int, length: int) -> bytes:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def close_up(self, to: "Container | None" = None) -> None:
        """Close it and those that it lies in, but not `to` or those around that."""
        for each in itertools.takewhile(lambda each: each is not to, self.lineage()):
            each.close()

    def lineage(self) -> list["Container"]:
        return [self, *(self.parent.lineage() if self.parent else [])]


class Stream(Container):
    """A file that can jump to any place."""

    def __init__(self, title: str, parent: Container | None, opener: Callable[[], Any]) -> None:
        super().__init__(title, parent)
        self._opener = opener
        self._file: IO[bytes] | None = None

    def read(self, start: int, length: int) -> bytes:
        self._file = self._file or self._opener()
        self._file.seek(start)
        return self._file.read(length)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class Unpacking(Stream):
    """Decompressed bytes. It reads on and never jumps, so that the checksum covers them all."""

    _recent, _recent_start = b"", 0

    def read(self, start: int, length: int) -> bytes:
        if not self._file or start < self._recent_start:
            self.close()
            self._file = self._opener()
        while (missing := start + length - (end := self._recent_start + len(self._recent))) > 0:
            if not (chunk := self._file.read(CHUNK if start > end else max(CHUNK, missing))):
                break
            # Readers of headers step back a little, which must not mean starting again.
            dropped = max(0, min(start, end) - 4096 - self._recent_start)
            self._recent = self._recent[dropped:] + chunk
            self._recent_start += dropped
        start -= self._recent_start
        return self._recent[start : start + length]

    def close(self) -> None:
        super().close()
        self._recent, self._recent_start = b"", 0


class Span(NamedTuple):
    """Where a file's bytes lie."""

    container: Container
    start: int
    length: int

    @classmethod
    def of_file(cls, path: str) -> "Span":
        return cls(Stream(path, None, lambda: Path(path).open("rb")), 0, Path(path).stat().st_size)

    def read(self) -> bytes:
        return self.container.read(self.start, self.length)

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], _Window(self))

    def with_random_access(self) -> "Span":
        """Zip and Parquet files are read from their end, so a compressed one is copied first."""
        if not isinstance(self.container, Unpacking):
            return self

        def copy() -> IO[bytes]:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (the stream closes it)
            shutil.copyfileobj(self.open(), file, CHUNK)
            return file

        return Span(Stream(self.container.title, self.container, copy), 0, self.length)


class _Window(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._span, self._position = span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._span.length)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        container, start, length = self._span
        left = max(0, length - self._position)
        content = container.read(start + self._position, left if size < 0 else min(size, left))
        self._position += len(content)
        return content
