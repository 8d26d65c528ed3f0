"""Step 1: one listing for folders, links, archives at any depth, and Parquet and Arrow files.

The tree of folders is in memory. The images are in a temporary SQLite file, numbered in the order
in which they are cheapest to read.
"""

import fnmatch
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
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alexnet.data._reading.archives import ARCHIVE_ENDING, CLOSED_ENDING, Member, as_stream, members
from alexnet.data._reading.columnar import COLUMNAR_ENDING, Columnar
from alexnet.data._reading.names import composed, image_key
from alexnet.data._reading.streams import Container, Span, noticing_damage
from alexnet.data._reading.tree import Document, Folder
from alexnet.data.source import WHOLE_FILE, Entry
from alexnet.data.survey import (
    _IMAGE_START,
    _SIDECAR_ENDING,
    Survey,
    has_image_ending,
    is_image,
    is_litter,
)
from alexnet.errors import require

logger = logging.getLogger(__name__)

Indices = NDArray[np.int32]

DEEPEST_ARCHIVE = 8
MOST_DOCUMENTS = 100  # a folder with more holds a note for each image, and those are no tables
MOST_NAMES = 20  # of a folder's other files, to show
LARGEST_DOCUMENT = 1 << 28
_LARGEST_NOTE = 1 << 16

# A folder with one of these is a tool's: a pack, a run, an environment or a cache.
_TOOL_FILES = {"images.bin", "steps.jsonl", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_NO_DOCUMENT = re.compile(r"\.(xml|html?|md|py|ipynb|sh|m|lock|log|pt|pth|np[yz]|bin|pdf)$", re.I)
_TABLE_ENDING = re.compile(r"\.(txt|[ct]sv|mat)$", re.I)
# Hugging Face's ImageNet appends the class to each file's name.
_APPENDED_CLASS = re.compile(r"(?<=\d)_n\d{8}(?=\.\w+$)")


class Image(NamedTuple):
    folder: Folder
    name: str
    label: str | None  # one that came with it


class Listing:
    def __init__(self, survey: Survey, cache: str | None = None) -> None:
        self.folders: list[Folder] = []
        self._survey, self._cache = survey, cache and os.path.realpath(cache)
        self._tops: dict[str, Folder] = {}
        self._folder_of = array("i")
        self._containers: dict[Container, int] = {}
        self._db = sqlite3.connect("")
        self._db.create_function("key", 1, _stored_key, deterministic=True)
        self._db.executescript(
            "CREATE TABLE images (id INTEGER PRIMARY KEY, folder, name, container, start, length,"
            " label);"
            "CREATE TABLE notes (folder, key, label, name, PRIMARY KEY (folder, key));"
            "CREATE TABLE members (archive, name, container, start, length);"
            "CREATE TABLE documents (content);"
        )
        self._has_keys = False

    def close(self) -> None:
        self._db.close()
        for container in self._containers:
            _close(container)

    def at(self, path: Path) -> Folder:
        """The folder, archive or Parquet file at a path on the disk."""
        for top in self._tops.values():
            if path.is_relative_to(top.path):
                found = self.find(top, path.relative_to(top.path).parts, exact=True)
                if found and isinstance(found[0], Folder):
                    return found[0]
        self._tops[str(path)] = folder = self._on_disk(None, path.name, str(path), path.is_dir())
        return folder

    def above(self, path: Path) -> Folder:
        """A folder above the root, apart from the root's own listing."""
        return self._on_disk(None, path.name, str(path), is_folder=True)

    def find(
        self, folder: Folder, parts: tuple[str, ...], *, exact: bool = False
    ) -> list[Folder | Document]:
        """What a relative path names. It may lead into archives, and hold wildcards."""
        if not parts:
            return [folder]
        inside: dict[str, Folder | Document] = {**folder.contents.folders}
        inside |= {each.name: each for each in folder.contents.documents}
        names = [name for name in inside if composed(name) == composed(parts[0])]
        if not (names or exact):
            names = fnmatch.filter(inside, parts[0])
        found = [inside[name] for name in names]
        if len(parts) == 1:
            return found
        folders = (each for each in found if isinstance(each, Folder))
        return [each for inner in folders for each in self.find(inner, parts[1:], exact=exact)]

    def document_at(self, path: Path) -> Document:
        """A file that is named outright."""
        folder = self._new_folder(None, path.parent.name, str(path.parent))
        size = self._survey.watch(path).stat().st_size
        return Document(path.name, folder, size, partial(_open_binary, str(path)))

    def watch(self, document: Document) -> None:
        """A file inside an archive is covered by the archive's stamp."""
        if Path(document.path).is_file():
            self._survey.watch(Path(document.path))

    def folder_numbers(self) -> Indices:
        """Of each image so far."""
        return np.array(self._folder_of, np.int32)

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

    def _new_folder(self, parent: Folder | None, name: str, path: str) -> Folder:
        self.folders.append(folder := Folder(len(self.folders), name, path, parent))
        if parent:
            parent.contents.folders[name] = folder
        return folder

    def _on_disk(self, parent: Folder | None, name: str, path: str, is_folder: bool) -> Folder:
        folder = self._new_folder(parent, name, path)
        if is_folder:
            folder.fill = self._scan
        else:
            span = Span.of_file(str(self._survey.watch(Path(path))))
            folder.kind = "columnar" if COLUMNAR_ENDING.search(name) else "archive"
            folder.size, folder.fill = span.length, partial(self._unpack_file, span)
        return folder

    def _scan(self, folder: Folder) -> None:
        real = os.path.realpath(folder.path)
        above = (os.path.realpath(each.path) for each in folder.lineage()[1:])
        if real == self._cache or real in above:  # a link that leads round in a circle
            folder.contents.others += 1
            return
        children = self._survey._scan(Path(folder.path))
        names = {child.name for child in children}
        if folder.parent and names & _TOOL_FILES:
            folder.contents.others += 1
            return
        images = [each.name for each in children if _is_image_file(each)]
        self._add_images(folder, ((name, 0, WHOLE_FILE, 0, None) for name in images))
        names.difference_update(images)
        for child in (each for each in children if each.name in names):
            if child.is_dir() or (child.is_file() and is_packed(child.name)):
                self._on_disk(folder, child.name, child.path, child.is_dir())
            elif child.is_file():
                self._add_other(folder, child.name, child.stat().st_size, child.path)
            elif child.is_symlink():
                folder.contents.broken_links.append(child.path)
        self._apply_notes([folder])

    def _unpack_file(self, span: Span, folder: Folder) -> None:
        try:
            self._unpack(span, folder)
        finally:
            span.container.close()

    def _unpack(self, span: Span, folder: Folder) -> None:
        depth = sum(each.kind != "folder" for each in folder.lineage())
        require(depth <= DEEPEST_ARCHIVE, f"{folder.path} lies too deep in archives. Unpack them.")
        if folder.kind == "columnar":
            return self._list_rows(Columnar(folder.path, span), folder)
        links, inner = [], span.container
        with noticing_damage(folder.path):
            for member in members(span, folder.path):
                inner = member.span.container
                if member.target is not None:
                    links.append(member)
                elif self._add_member(folder, member):  # noted for the links to find
                    place = self._number(inner), member.span.start, member.span.length
                    row = folder.number, _stored_path(member.name), *place
                    self._db.execute("INSERT INTO members VALUES (?, ?, ?, ?, ?)", row)
            for member in self._follow(folder, links):
                self._add_member(folder, member)
        _close(inner, up_to=span.container)
        return self._apply_notes(folder.walk())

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

    def _add_member(self, archive: Folder, member: Member) -> bool:
        """Whether it is a file, and no litter."""
        *parents, name = ("" if part in (".", "..") else part for part in member.name.split("/"))
        if any(map(is_litter, (*parents, name))):
            return False
        folder, span = archive, member.span
        for part in filter(None, parents):
            known = folder.contents.folders.get(part)
            folder = known or self._new_folder(folder, part, f"{folder.path}/{part}")
        if not name:
            return False
        path = f"{folder.path}/{name}"
        if is_packed(name):
            inner = self._new_folder(folder, name, path)
            inner.kind = "columnar" if COLUMNAR_ENDING.search(name) else "archive"
            self._unpack(stream := as_stream(span, path), inner)
            _close(stream.container, up_to=span.container)
        elif has_image_ending(name) or (
            not _SIDECAR_ENDING.search(name)
            and _IMAGE_START.match(as_stream(span, path).open().read(12))
        ):
            place = self._number(span.container), span.start, span.length
            self._add_images(folder, [(name, *place, None)])
        else:
            self._add_other(folder, name, span.length, span)
        return True

    def _list_rows(self, file: Columnar, folder: Folder) -> None:
        if file.has_images:
            number, rows = self._number(file), enumerate(file.rows())
            self._add_images(folder, ((name, number, row, 1, label) for row, (name, label) in rows))
            folder.contents.labelled = file.label is not None
        else:
            content = json.dumps(file.records(), default=str).encode()
            folder.contents.others += 1
            folder.contents.documents.append(
                Document("", folder, len(content), self._keep(content))
            )
        _close(file, up_to=file.parent)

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

    def _add_other(self, folder: Folder, name: str, size: int, place: str | Span) -> None:
        contents = folder.contents
        contents.others += 1
        content = None
        if name.lower().endswith((".cls", ".json")) and size <= _LARGEST_NOTE:
            content = Path(place).read_bytes() if isinstance(place, str) else place.read()
            if self._add_note(folder, name, content):
                return
        if CLOSED_ENDING.search(name):
            contents.closed.append(name)
        if len(contents.other_names) < MOST_NAMES:
            contents.other_names.append(name)
        ending = name.rpartition(".")[2]
        contents.endings[ending] += 1
        # Among a note for each image, only a large file can be a table.
        is_one_of_many = contents.endings[ending] > MOST_DOCUMENTS and size <= _LARGEST_NOTE
        if is_one_of_many or not 0 < size <= LARGEST_DOCUMENT or _NO_DOCUMENT.search(name):
            return
        if isinstance(place, str):
            contents.documents.append(Document(name, folder, size, partial(_open_binary, place)))
        elif _TABLE_ENDING.search(name) or b"\0" not in as_stream(place, name).open().read(512):
            kept = self._keep(content or place.read())  # now, while a compressed archive passes by
            contents.documents.append(Document(name, folder, size, kept))

    def _keep(self, content: bytes) -> Callable[[], IO[bytes]]:
        row = self._db.execute("INSERT INTO documents VALUES (?)", (content,)).lastrowid
        query = f"SELECT content FROM documents WHERE rowid = {row}"
        return lambda: io.BytesIO(self._db.execute(query).fetchone()[0])

    def _add_note(self, folder: Folder, name: str, content: bytes) -> bool:
        """WebDataset gives an image's label, and its own name, in files with the image's stem."""
        stem, _, ending = name.rpartition(".")
        label, own_name = content.decode(errors="replace").strip(), None
        if ending.lower() == "json":
            notes = {}
            with suppress(ValueError, TypeError, RecursionError):
                notes = dict(json.loads(content))
            if not isinstance(notes.get("label", notes.get("filename")), int | str):
                return False
            label = notes.get("label", "")
            if "filename" in notes:
                own_name = os.fsencode(str(notes["filename"]).rpartition("/")[2])
        self._db.execute(
            "INSERT INTO notes VALUES (?1, ?2, ?3, ?4) ON CONFLICT (folder, key) DO UPDATE SET"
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

    def _apply_notes(self, folders: Iterable[Folder]) -> None:
        numbers = [
            each.number for each in folders if each.contents.labelled and each.contents.images
        ]
        if numbers and self._db.execute("SELECT 1 FROM notes").fetchone():
            self._db.execute("CREATE INDEX IF NOT EXISTS places ON images (folder)")
            for number in numbers:
                # Only a shard's members go by other names than their files did.
                in_shard = any(each.kind == "archive" for each in self.folders[number].lineage())
                self._db.execute(
                    "UPDATE images SET (label, name) = (SELECT label, coalesce(CASE WHEN ?2 THEN"
                    " name END, images.name) FROM notes WHERE folder = ?1"
                    " AND key = key(images.name)) WHERE folder = ?1"
                    " AND key(name) IN (SELECT key FROM notes WHERE folder = ?1)",
                    (number, in_shard),
                )
                self._db.execute("DELETE FROM notes WHERE folder = ?", (number,))

    def _number(self, container: Container) -> int:
        return self._containers.setdefault(container, len(self._containers) + 1)


def _close(container: Container, up_to: Container | None = None) -> None:
    for each in itertools.takewhile(lambda each: each is not up_to, container.lineage()):
        each.close()


def _open_binary(path: str) -> IO[bytes]:
    return Path(path).open("rb")


def is_packed(name: str) -> bool:
    # Hugging Face keeps the results of `map` beside a data set, as cache-<digest>.arrow.
    is_columnar = COLUMNAR_ENDING.search(name) and not name.startswith("cache-")
    return bool(is_columnar or ARCHIVE_ENDING.search(name))


def _is_image_file(child: os.DirEntry[str]) -> bool:
    if child.is_dir():
        return False
    return has_image_ending(child.name) or (not is_packed(child.name) and is_image(child.path))


def _stored_key(name: bytes) -> bytes:
    return image_key(os.fsdecode(name)).encode(errors="surrogatepass")


def _stored_path(name: str) -> bytes:
    return os.fsencode(posixpath.normpath(name))
