"""One listing for folders, links, archives at any depth, and Parquet and Arrow files."""

import fnmatch
import json
import os
import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from alexnet.data.classes import display_some
from alexnet.data.file_types import (
    IMAGE_START,
    SIDECAR_ENDING,
    has_image_ending,
    is_ignored,
    is_image,
    is_system_name,
)
from alexnet.data.fingerprint import Fingerprint
from alexnet.data.source import WHOLE_FILE
from alexnet.data.sources.containers.archives import (
    ARCHIVE_ENDING,
    CLOSED_ENDING,
    UNFINISHED_ENDING,
    Member,
    as_stream,
    members,
)
from alexnet.data.sources.containers.columnar import COLUMNAR_ENDING, Columnar
from alexnet.data.sources.containers.store import Store
from alexnet.data.sources.containers.streams import Span, noticing_damage
from alexnet.data.sources.containers.tree import Document, Folder
from alexnet.data.sources.names import composed
from alexnet.errors import UserError, require

DEEPEST_ARCHIVE = 8
MOST_DOCUMENTS = 100  # a folder with more holds a sidecar for each image, and those are no tables
MOST_NAMES = 100  # of a folder's other files, to show
LARGEST_DOCUMENT = 1 << 28
LARGEST_JSON = 1 << 27
_LARGEST_SIDECAR = 1 << 16

# A folder with one of these is a tool's: a pack, a run, an environment or a cache.
_TOOL_FILES = {"images.bin", "steps.jsonl", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_NO_DOCUMENT = re.compile(r"\.(xml|html?|md|py|ipynb|sh|m|lock|log|pt|pth|np[yz]|bin|pdf)$", re.I)
_TABLE_ENDING = re.compile(r"\.(txt|[ct]sv|mat)$", re.I)


class Listing(Store):
    def __init__(self, fingerprint: Fingerprint, cache: str | None = None) -> None:
        super().__init__()
        self.fingerprint, self._cache = fingerprint, cache and os.path.realpath(cache)
        self._tops: dict[str, Folder] = {}
        self._warnings: dict[str, None] = {}
        self._unfinished: list[str] = []

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def warnings(self) -> list[str]:
        """What was passed over so far. It is kept with the pack, and shown at every start."""
        unfinished = f"Unfinished downloads, to finish or remove: {display_some(self._unfinished)}."
        return [unfinished] * bool(self._unfinished) + list(self._warnings)

    def at(self, path: Path) -> Folder:
        """The folder, archive or Parquet file at a path on the disk."""
        for top in filter(None, (self._tops.get(str(each)) for each in (path, *path.parents))):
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
        size = self.fingerprint.watch(path).stat().st_size
        is_too_large = "json" in path.suffix.lower() and size > LARGEST_JSON  # it is read at once
        require(not is_too_large, describe_too_large(str(path), size, LARGEST_JSON))
        return Document(path.name, folder, size, partial(_open_binary, str(path)))

    def documents_in(self, folder: Folder, skipped: Collection[Folder] = ()) -> Iterator[Document]:
        """Without opening large archives, or each of very many folders, just for this."""
        try:
            yield from folder.contents.documents
        except UserError as error:
            self.warn(f"Passed over a file: {str(error).splitlines()[0]}")
            return
        for child in folder.children:
            is_costly = child.size > LARGEST_DOCUMENT or len(folder.contents.folders) > 100
            if child not in skipped and not (child.fill and is_costly):
                yield from self.documents_in(child, skipped)

    def watch(self, document: Document) -> Document:
        """A file inside an archive is covered by the archive's file stats."""
        if Path(document.path).is_file():
            self.fingerprint.watch(Path(document.path))
        return document

    def _new_folder(self, parent: Folder | None, name: str, path: str) -> Folder:
        self.folders.append(folder := Folder(len(self.folders), name, path, parent))
        if parent:
            (parent.contents.hidden if is_ignored(name) else parent.contents.folders)[name] = folder
        return folder

    def _on_disk(self, parent: Folder | None, name: str, path: str, is_folder: bool) -> Folder:
        folder = self._new_folder(parent, name, path)
        if is_folder:
            folder.fill = self._scan
        else:
            span = Span.of_file(str(self.fingerprint.watch(Path(path))))
            folder.kind = "columnar" if COLUMNAR_ENDING.search(name) else "archive"
            folder.size, folder.fill = span.length, partial(self._unpack_file, span)
        return folder

    def _scan(self, folder: Folder) -> None:
        real = os.path.realpath(folder.path)
        above = (os.path.realpath(each.path) for each in folder.lineage()[1:])
        if real == self._cache or real in above:  # a link that leads round in a circle
            folder.contents.others += 1
            return
        children = [
            each
            for each in self.fingerprint.scan(Path(folder.path))
            if not is_ignored(each.name) or (each.is_dir() and not is_system_name(each.name))
        ]
        names = {child.name for child in children}
        if folder.parent and names & _TOOL_FILES:
            folder.contents.others += 1
            return
        if ".cache" in names:  # where Hugging Face's command keeps them
            self._unfinished += map(
                str, Path(folder.path).glob(".cache/huggingface/**/*.incomplete")
            )
        images = [each.name for each in children if _is_image_file(each)]
        self._add_images(folder, ((name, 0, WHOLE_FILE, 0, None) for name in images))
        names.difference_update(images)
        for child in (each for each in children if each.name in names):
            if UNFINISHED_ENDING.search(child.name) and child.is_dir():  # as Safari leaves them
                self._add_other(folder, child.name, 0, child.path)
            elif child.is_dir() or (child.is_file() and is_packed(child.name)):
                self._on_disk(folder, child.name, child.path, child.is_dir())
            elif child.is_file():
                self._add_other(folder, child.name, child.stat().st_size, child.path)
            elif child.is_symlink():
                folder.contents.broken_links.append(str(self.fingerprint.watch(Path(child.path))))
        self._apply_sidecars([folder])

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
                elif self._add_member(folder, member):
                    self._note_member(folder, member)
            for member in self._follow(folder, links):
                self._add_member(folder, member)
        inner.close_up(to=span.container)
        return self._apply_sidecars(folder.walk())

    def _add_member(self, archive: Folder, member: Member) -> bool:
        """Whether it is a file, and is not ignored."""
        *parents, name = ("" if part in (".", "..") else part for part in member.name.split("/"))
        if is_ignored(name) or any(map(is_system_name, parents)):
            return False
        folder, span = archive, member.span
        for part in filter(None, parents):
            known = folder.contents.folders.get(part) or folder.contents.hidden.get(part)
            folder = known or self._new_folder(folder, part, f"{folder.path}/{part}")
        if not name:
            return False
        path = f"{folder.path}/{name}"
        if is_packed(name) and not any(map(is_ignored, parents)):
            inner = self._new_folder(folder, name, path)
            inner.kind = "columnar" if COLUMNAR_ENDING.search(name) else "archive"
            self._unpack(stream := as_stream(span, path), inner)
            stream.container.close_up(to=span.container)
        elif has_image_ending(name) or (
            not (SIDECAR_ENDING.search(name) or UNFINISHED_ENDING.search(name))
            and IMAGE_START.match(as_stream(span, path).open().read(12))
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
            folder.contents.columns = file.columns
            folder.contents.class_names = file.class_names.values()
        else:
            content = json.dumps(file.records(), default=str).encode()
            folder.contents.others += 1
            folder.contents.documents.append(
                Document("", folder, len(content), self._keep(content))
            )
        file.close_up(to=file.parent)

    def _add_other(self, folder: Folder, name: str, size: int, place: str | Span) -> None:
        contents, path, ending = folder.contents, f"{folder.path}/{name}", name.rpartition(".")[2]
        contents.others += 1
        content, limit = None, LARGEST_JSON if "json" in ending.lower() else LARGEST_DOCUMENT
        is_sidecar = ending.lower() in ("cls", "json") and size <= _LARGEST_SIDECAR
        if (
            isinstance(place, str)
            and (is_sidecar or not 0 < size <= limit)
            and _may_be_a_table(name)
        ):
            self.fingerprint.watch(Path(place))  # any other is watched when it is read
        if is_sidecar:
            content = Path(place).read_bytes() if isinstance(place, str) else place.read()
            if self._add_sidecar(folder, name, content):
                return
        if CLOSED_ENDING.search(name):
            contents.closed.append(name)
        if UNFINISHED_ENDING.search(name):
            self._unfinished.append(path)
        if size > limit and _may_be_a_table(name):
            self.warn(describe_too_large(path, size, limit))
        if len(contents.other_names) < MOST_NAMES:
            contents.other_names.append(name)
        contents.endings[ending] += 1
        # Among a sidecar for each image, only a large file can be a table.
        is_one_of_many = contents.endings[ending] > MOST_DOCUMENTS and size <= _LARGEST_SIDECAR
        is_other = _NO_DOCUMENT.search(name) or UNFINISHED_ENDING.search(name)
        if is_one_of_many or is_other or not 0 < size <= limit:
            return
        if isinstance(place, str):
            contents.documents.append(Document(name, folder, size, partial(_open_binary, place)))
        elif _TABLE_ENDING.search(name) or b"\0" not in as_stream(place, name).open().read(512):
            kept = self._keep(content or place.read())  # now, while a compressed archive passes by
            contents.documents.append(Document(name, folder, size, kept))


def describe_too_large(path: str, size: int, limit: int) -> str:
    return (
        f"{path} is not read: it has {size >> 20:,} MB, and the limit is {limit >> 20} MB.\n"
        "If it holds labels or splits, divide it into smaller files, or drop its other columns."
    )


def _may_be_a_table(name: str) -> bool:
    return name.lower().endswith((".txt", ".csv", ".tsv", ".json", ".jsonl", ".cls"))


def _open_binary(path: str) -> IO[bytes]:
    return Path(path).open("rb")


def is_packed(name: str) -> bool:
    # Hugging Face keeps the results of `map` beside a data set, as cache-<digest>.arrow.
    is_columnar = COLUMNAR_ENDING.search(name) and not name.startswith("cache-")
    return bool(is_columnar or ARCHIVE_ENDING.search(name))


def _is_image_file(child: os.DirEntry[str]) -> bool:
    if child.is_dir():
        return False
    if has_image_ending(child.name):
        return True
    return not (is_packed(child.name) or UNFINISHED_ENDING.search(child.name)) and is_image(
        child.path
    )
