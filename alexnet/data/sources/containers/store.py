"""The listing's images, in a temporary SQLite file, so that memory does not grow with them.

They are numbered in the order in which they are cheapest to read.
"""

import io
import itertools
import json
import logging
import os
import posixpath
import re
import sqlite3
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alexnet.data.source import Entry
from alexnet.data.sources.containers.archives import Member
from alexnet.data.sources.containers.columnar import Columnar
from alexnet.data.sources.containers.streams import Container, Span, noticing_damage
from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.names import image_key

logger = logging.getLogger(__name__)

Indices = NDArray[np.int32]

# Hugging Face's ImageNet appends the class to each file's name.
_APPENDED_CLASS = re.compile(r"(?<=\d)_n\d{8}(?=\.\w+$)")


class Image(NamedTuple):
    folder: Folder
    name: str
    label: str | None  # one that came with it


class Store:
    def __init__(self) -> None:
        self.folders: list[Folder] = []
        self._folder_of = array("i")
        self._containers: dict[Container, int] = {}
        self._db = sqlite3.connect("")
        self._db.create_function("key", 1, _stored_key, deterministic=True)
        self._db.executescript(
            "CREATE TABLE images (id INTEGER PRIMARY KEY, folder, name, container, start, length,"
            " label);"
            "CREATE TABLE sidecars (folder, key, label, name, PRIMARY KEY (folder, key));"
            "CREATE TABLE members (archive, name, container, start, length);"
            "CREATE TABLE documents (content);"
        )
        self._has_keys = False

    def close(self) -> None:
        self._db.close()
        for container in self._containers:
            container.close_up()

    def folder_numbers(self, chosen: Indices) -> Indices:
        return np.frombuffer(self._folder_of, np.int32)[chosen]

    def images_in(self, folders: Iterable[Folder]) -> Indices:
        is_chosen = np.zeros(len(self.folders), bool)
        is_chosen[[each.number for each in folders]] = True
        return indices_of(is_chosen[np.frombuffer(self._folder_of, np.int32)])

    def images(self, chosen: Indices) -> Iterator[Image]:
        for folder, name, label in self._rows("folder, name, label", chosen):
            yield Image(self.folders[folder], os.fsdecode(name), label)

    def path_of(self, number: int) -> str:
        folder, name, _ = next(self.images(np.array([number], np.int32)))
        return f"{folder.path}/{name}"

    def called(self, key: str, among: Collection[int]) -> list[tuple[int, int, bytes]]:
        """A few images with this `image_key` in these folders: number, folder's number and name."""
        if not self._has_keys:
            self._db.execute("CREATE INDEX keys ON images (key(name), folder)")
            self._has_keys = True
        query = "SELECT id, folder, name FROM images WHERE key(name) = ?"
        if len(among) <= 8:  # many folders may each hold a 1.jpg
            query += f" AND folder IN ({','.join(map(str, among))})"
        rows = self._db.execute(query, (key.encode(errors="surrogatepass"),))
        return list(itertools.islice((row for row in rows if row[1] in among), 8))

    def entries(self, chosen: Indices, classes: Iterable[str]) -> Iterator[Entry]:
        containers = [None, *self._containers]
        rows = self._rows("folder, name, container, start, length", chosen)
        for (folder, stored, number, start, length), class_id in zip(rows, classes, strict=True):
            name = os.fsdecode(stored)
            if (container := containers[number]) is None:
                yield Entry(class_id, name, f"{self.folders[folder].path}{os.sep}{name}")
                continue
            if isinstance(container, Columnar):
                name = _APPENDED_CLASS.sub("", name)
            inner = number if container.parent else 0  # threads read a plain tar by themselves
            yield Entry(class_id, name, container.path, start, length, None, inner)

    def fetch(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        containers = list(self._containers)
        in_use: list[Container] = []
        for number, group in itertools.groupby(entries, lambda entry: entry.container):
            if not number:
                yield from group
                continue
            container = containers[number - 1]
            for finished in set(in_use) - set(container.lineage()):
                finished.close()
            in_use = container.lineage()
            for entry in group:
                with noticing_damage(container.title):
                    content = container.read(entry.offset, entry.length) if entry.length else b""
                yield entry._replace(content=content)

    def _rows(self, columns: str, chosen: Indices) -> Iterator[Any]:
        """`chosen` is sorted, and may name an image twice."""
        for start in range(0, len(chosen), 900):  # SQLite may allow no more than 999 values
            numbers = chosen[start : start + 900].tolist()
            query = f"SELECT id, {columns} FROM images WHERE id IN ({','.join('?' * len(numbers))})"
            rows = {row[0]: row[1:] for row in self._db.execute(query, numbers)}
            yield from map(rows.__getitem__, numbers)

    def _add_images(
        self, folder: Folder, images: Iterable[tuple[str, int, int, int, str | None]]
    ) -> None:
        before = len(self._folder_of)
        rows = (
            (number, folder.number, os.fsencode(name), *rest)
            for number, (name, *rest) in enumerate(images, before)
        )
        added = self._db.executemany("INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._folder_of.extend([folder.number] * added.rowcount)
        folder.contents.images += added.rowcount
        if len(self._folder_of) // 200_000 > before // 200_000:
            logger.info(f"Listed {len(self._folder_of):,} images so far.")

    def _keep(self, content: bytes) -> Callable[[], IO[bytes]]:
        row = self._db.execute("INSERT INTO documents VALUES (?)", (content,)).lastrowid
        query = f"SELECT content FROM documents WHERE rowid = {row}"
        return lambda: io.BytesIO(self._db.execute(query).fetchone()[0])

    def _add_sidecar(self, folder: Folder, name: str, content: bytes) -> bool:
        """WebDataset gives an image's label, and its own name, in files with the image's stem."""
        stem, _, ending = name.rpartition(".")
        label, own_name = content.decode(errors="replace").strip(), None
        if ending.lower() == "json":
            fields = {}
            with suppress(ValueError, TypeError, RecursionError):
                fields = dict(json.loads(content))
            if not isinstance(fields.get("label", fields.get("filename")), int | str):
                return False
            label = fields.get("label", "")
            if "filename" in fields:
                own_name = os.fsencode(str(fields["filename"]).rpartition("/")[2])
        self._db.execute(
            "INSERT INTO sidecars VALUES (?1, ?2, ?3, ?4) ON CONFLICT (folder, key) DO UPDATE SET"
            " name = coalesce(?4, name), label = CASE WHEN ?5 THEN ?3 ELSE coalesce(label, ?3) END",
            (
                folder.number,
                _stored_key(os.fsencode(f"{stem}.jpg")),
                str(label) or None,
                own_name,
                ending.lower() == "cls",
            ),
        )
        folder.contents.labelled |= label != ""
        return True

    def _apply_sidecars(self, folders: Iterable[Folder]) -> None:
        numbers = [
            each.number for each in folders if each.contents.labelled and each.contents.images
        ]
        if numbers and self._db.execute("SELECT 1 FROM sidecars").fetchone():
            self._db.execute("CREATE INDEX IF NOT EXISTS places ON images (folder)")
            for number in numbers:
                # Only a shard's members go by other names than their files did.
                in_shard = any(each.kind == "archive" for each in self.folders[number].lineage())
                self._db.execute(
                    "UPDATE images SET (label, name) = (SELECT label, coalesce(CASE WHEN ?2 THEN"
                    " name END, images.name) FROM sidecars WHERE folder = ?1"
                    " AND key = key(images.name)) WHERE folder = ?1"
                    " AND key(name) IN (SELECT key FROM sidecars WHERE folder = ?1)",
                    (number, in_shard),
                )
                self._db.execute("DELETE FROM sidecars WHERE folder = ?", (number,))

    def _number(self, container: Container) -> int:
        return self._containers.setdefault(container, len(self._containers) + 1)

    def _follow(self, archive: Folder, links: list[Member]) -> list[Member]:
        """What links lead to, inside the archive. One that leads out of it is an empty file."""
        if links:
            self._db.execute("CREATE INDEX IF NOT EXISTS paths ON members (archive, name)")
        containers, found = list(self._containers), []
        for link in links:
            target = _stored_path(link.target or "")
            rows = self._db.execute(
                "SELECT name, container, start, length FROM members"
                " WHERE archive = ?1 AND name = ?2 UNION ALL"
                " SELECT name, container, start, length FROM members"
                " WHERE archive = ?1 AND name > ?3 AND name < ?4",
                (archive.number, target, target + b"/", target + b"0"),
            )
            found += [
                Member(link.name + os.fsdecode(name[len(target) :]), Span(containers[n - 1], *rest))
                for name, n, *rest in rows
            ] or [Member(link.name, link.span._replace(length=0))]
        return sorted(found, key=lambda member: member.span.start)

    def _note_member(self, archive: Folder, member: Member) -> None:
        """For the archive's links to find."""
        place = self._number(member.span.container), member.span.start, member.span.length
        row = archive.number, _stored_path(member.name), *place
        self._db.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?)", row)


def indices_of(mask: NDArray[np.bool_]) -> Indices:
    """`np.flatnonzero`, in half the memory."""
    return np.arange(len(mask), dtype=np.int32)[mask]


def _stored_key(name: bytes) -> bytes:
    return image_key(os.fsdecode(name)).encode(errors="surrogatepass")


def _stored_path(name: str) -> bytes:
    return os.fsencode(posixpath.normpath(name))
