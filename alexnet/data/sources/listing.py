"""Step 1: one listing for folders, links, archives at any depth, and Parquet and Arrow files."""

import fnmatch
import json
import os
import re
from functools import partial
from pathlib import Path
from typing import IO

from alexnet.data.source import WHOLE_FILE
from alexnet.data.sources.archives import ARCHIVE_ENDING, CLOSED_ENDING, Member, as_stream, members
from alexnet.data.sources.columnar import COLUMNAR_ENDING, Columnar
from alexnet.data.sources.names import composed
from alexnet.data.sources.store import Store
from alexnet.data.sources.streams import Span, noticing_damage
from alexnet.data.sources.tree import Document, Folder
from alexnet.data.survey import (
    IMAGE_START,
    SIDECAR_ENDING,
    Survey,
    has_image_ending,
    is_image,
    is_litter,
)
from alexnet.errors import require

DEEPEST_ARCHIVE = 8
MOST_DOCUMENTS = 100  # a folder with more holds a note for each image, and those are no tables
MOST_NAMES = 20  # of a folder's other files, to show
LARGEST_DOCUMENT = 1 << 28
_LARGEST_NOTE = 1 << 16

# A folder with one of these is a tool's: a pack, a run, an environment or a cache.
_TOOL_FILES = {"images.bin", "steps.jsonl", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_NO_DOCUMENT = re.compile(r"\.(xml|html?|md|py|ipynb|sh|m|lock|log|pt|pth|np[yz]|bin|pdf)$", re.I)
_TABLE_ENDING = re.compile(r"\.(txt|[ct]sv|mat)$", re.I)


class Listing(Store):
    def __init__(self, survey: Survey, cache: str | None = None) -> None:
        super().__init__()
        self._survey, self._cache = survey, cache and os.path.realpath(cache)
        self._tops: dict[str, Folder] = {}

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
                elif self._add_member(folder, member):
                    self._note_member(folder, member)
            for member in self._follow(folder, links):
                self._add_member(folder, member)
        inner.close_up(to=span.container)
        return self._apply_notes(folder.walk())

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
            stream.container.close_up(to=span.container)
        elif has_image_ending(name) or (
            not SIDECAR_ENDING.search(name)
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
        else:
            content = json.dumps(file.records(), default=str).encode()
            folder.contents.others += 1
            folder.contents.documents.append(
                Document("", folder, len(content), self._keep(content))
            )
        file.close_up(to=file.parent)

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
