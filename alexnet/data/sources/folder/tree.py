"""Everything under `data.root`, as one list of images and one of other files."""

import fnmatch
import glob
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from alexnet.data import names
from alexnet.data.classes import composed, tidy, wordnet_id_in
from alexnet.data.config import DataConfig, whole_path
from alexnet.data.sources.folder.archives import DamagedArchiveError, members
from alexnet.data.sources.source import LOOSE, Entry, FileStats, file_stat
from alexnet.errors import UserError

LARGEST_TABLE = 1 << 28

# A folder with one of these is a tool's: a pack, a run, an environment or a cache.
_TOOL_FILES = {"images.bin", "steps.jsonl", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_UNFINISHED = re.compile(
    r"\.((cr|op)?download|(file)?part|partial|incomplete|aria2|gstmp|!qb|!ut)$", re.I
)
_OTHER_ARCHIVE = re.compile(r"\.(7z|rar|(zip|tar|tgz|7z|tar\.gz)[._-](zst|lz4|\d+|a[a-z]))$", re.I)
# The dogs of ImageNet's third task, and the results of `map` that Hugging Face keeps.
_NO_PART_OF_THE_SET = re.compile(r"ILSVRC2012_img_train_t3\.tar|cache-\w+\.arrow")


class Document(NamedTuple):
    """A file that is no image, and may be a table."""

    path: str  # from the root, through any archives
    size: int
    read: Callable[[], bytes]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


def setting(key: str, value: str | list[str]) -> str:
    """A `data` key as it is typed in a shell, for a remedy."""

    def for_hydra(text: str) -> str:
        is_plain = re.fullmatch(r"[\w*./ -]+", text, re.ASCII) and re.search("[a-zA-Z*]", text)
        return text if is_plain else json.dumps(text, ensure_ascii=False)

    texts = list(map(for_hydra, [value] if isinstance(value, str) else value))
    typed = texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"
    return f"data.{key}={shlex.quote(typed)}"


def pattern_for(paths: Iterable[str]) -> str:
    """A pattern with a * for each word in which these paths differ, or else for the whole level."""

    def common(parts: Iterable[str], by_words: bool = True) -> str:
        first, *others = words = [re.split(r"([-_. ])", each) for each in dict.fromkeys(parts)]
        if not others:
            return "".join(first)
        if not by_words or len(set(map(len, words))) > 1:
            return "*"
        return "".join(common(each, by_words=False) for each in zip(*words, strict=True))

    return "/".join(map(common, zip(*(path.split("/") for path in paths), strict=False)))


def is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


class Files:
    """Archives and Parquet files are listed as folders. A path outside the root stays whole."""

    def __init__(self, root: Path, config: DataConfig, needs: Callable[[str], bool]) -> None:
        """`needs` says from an archive's path whether it has to be opened."""
        self.root, self._config, self._needs = root, config, needs
        self.images: dict[str, list[Entry]] = defaultdict(list)  # by folder
        self.documents: list[Document] = []
        self.unopened: list[str] = []
        self.unreadable: dict[str, str] = {}  # the cause, by path
        self.empty_folders: list[str] = []
        self.stats: FileStats = {}
        self.idle_patterns = set(config.exclude or ())
        self._cache = os.path.realpath(config.cache_folder)
        self._add(root, "")
        self._drop_unpacked_archives()

    def is_excluded(self, path: str) -> bool:
        """A pattern may match at any level, and takes a folder with all that is in it."""
        for pattern in self._config.exclude or ():
            start = "" if pattern.startswith(("/", "./")) else "*"
            inner = composed(pattern).removeprefix(f"{self.root}/").removeprefix("./").strip("/")
            if fnmatch.fnmatchcase(f"/{composed(path).strip('/')}/", f"{start}/{inner}/*"):
                self.idle_patterns.discard(pattern)
                return True
        return False

    def excluding(self, *patterns: str) -> str:
        """The key that leaves these out too, for a remedy."""
        return setting("exclude", [*(self._config.exclude or ()), *dict.fromkeys(patterns)])

    def excluding_paths(self, paths: Iterable[str]) -> str:
        """The same for files and folders, whose names may recur at other levels."""
        return self.excluding(*(os.path.join(".", glob.escape(each)) for each in paths))  # noqa: PTH118

    def find(self, key: str, text: str) -> tuple[list[str], list[Document]]:
        """The folders of images and the files that a key names, from the root or else from here."""
        for start in (self.root, Path.cwd()):
            whole = whole_path(text if text.startswith("~") else str(start / text))
            for link in filter(Path.is_symlink, (whole, *whole.parents)):
                self._watch(link)
            if not any(found := self._matching(whole)):
                for each in sorted(glob.glob(str(whole).replace("[", "[[]"))):  # noqa: PTH207
                    self._add(Path(each), self._path_of(Path(each)), is_named=True)
                found = self._matching(whole)
            if any(found):
                return found
        raise UserError(
            f"data.{key}={text} names no folder of images and no table, in {self.root} or in the "
            "current folder. Check the path."
        )

    def add_loose(self, file: Path) -> Entry:
        """An image outside the root, which a list names by its whole path."""
        entry = Entry(file.name, str(file.parent), folder=self._path_of(file.parent))
        self.images[entry.folder].append(entry)
        return entry

    def _path_of(self, whole: Path) -> str:
        for path in (whole, whole.resolve()):
            if path.is_relative_to(self.root):
                return "/".join(path.relative_to(self.root).parts)
        return whole.as_posix()

    def _matching(self, whole: Path) -> tuple[list[str], list[Document]]:
        if not (pattern := composed(self._path_of(whole))):
            return [""] * bool(self.images), self.documents * (not self.images)
        parts = pattern.replace("[", "[[]").split("/")

        def matched(path: str) -> str | None:
            start = path.split("/")[: len(parts)]
            fits = all(map(fnmatch.fnmatchcase, map(composed, start), parts))
            return "/".join(start) if fits and len(start) == len(parts) else None

        folders = dict.fromkeys(filter(None, map(matched, self.images)))
        return list(folders), [each for each in self.documents if matched(each.path)]

    def _watch(self, path: str | Path) -> None:
        self.stats.setdefault(str(path), file_stat(path))

    def _add(self, place: Path, path: str, *, is_named: bool = False) -> None:
        self._watch(place)
        if place.is_dir():
            self._add_folder(str(place), path, ())
        elif names.is_packed(place.name):
            self._add_archive(str(place), path)
        elif is_named:
            self.documents += [self._document(str(place), path)] * (not names.is_image(place))
        else:
            raise UserError(
                f"data.root is the file {place}, which is no tar, zip, Parquet or Arrow file.\n"
                "Name one of those, or the folder that holds the data set."
            )

    def _document(self, file: str, path: str) -> Document:
        def read() -> bytes:
            self._watch(file)
            return Path(file).read_bytes()

        return Document(path, Path(file).stat().st_size, read)

    def _add_folder(self, place: str, folder: str, above: tuple[str, ...]) -> None:
        if (real := os.path.realpath(place)) in (*above, self._cache):  # a link may form a loop
            return
        self._watch(place)
        with os.scandir(place) as found:
            children = {each.name: each for each in found if not names.is_ignored(each.name)}
        if above and children.keys() & _TOOL_FILES:
            return
        if not children:
            self.empty_folders.append(folder)
        for file in Path(place).glob(".cache/huggingface/**/*.incomplete"):
            if not self.is_excluded(path := self._path_of(file)):
                self.unreadable[path] = "is an unfinished download"
        images, documents = [], []
        for name, child in sorted(children.items()):
            path = f"{folder}/{name}" if folder else name
            if self.is_excluded(path) or (names.NO_DATA.search(name) and not child.is_dir()):
                continue
            if _UNFINISHED.search(name):
                self.unreadable[path] = "is an unfinished download"
            elif child.is_dir():
                self._add_folder(child.path, path, (*above, real))
            elif names.is_image(child.path):
                images.append(Entry(name, place, folder=folder))
            elif not child.is_file():
                if child.is_symlink() and not Path(child.path).exists():
                    self.unreadable[path] = "is a link that leads nowhere"
            elif _OTHER_ARCHIVE.search(name):
                if _OTHER_ARCHIVE.sub("", name) not in children:
                    self.unreadable[path] = "is no whole tar or zip"
            elif not names.is_packed(name):
                documents.append(self._document(child.path, path))
            elif _is_spare(name, children) or not self._needs(path):
                self.unopened.append(path)
            else:
                self._add_archive(child.path, path)
        self._take(images, documents)

    def _add_archive(self, place: str, top: str) -> None:
        self._watch(place)
        images, documents, folders = [], [], dict[str, str]()
        try:
            for number, (inner, size, read, label) in enumerate(members(place)):
                path = "/".join(filter(None, (top, inner)))
                folder, _, name = path.rpartition("/")
                if self.is_excluded(path) or (label is None and names.NO_DATA.search(name)):
                    continue
                is_image = label is not None or names.has_image_ending(name)
                content = b"" if is_image or size > LARGEST_TABLE else read()
                if is_image or names.IMAGE_START.match(content):
                    folder = folders.setdefault(folder, folder)
                    images.append(Entry(name, place, number, folder, size, label))
                elif _OTHER_ARCHIVE.search(name):
                    self.unreadable[path] = "is no whole tar or zip"
                else:
                    is_kept = names.TABLE.search(name) or b"\0" not in content[:512]
                    documents.append(
                        Document(path, size, (content if is_kept else b"\0").__bytes__)
                    )
        except DamagedArchiveError as error:
            remedy = f" To go on without it, add {self.excluding_paths([top])}." * bool(top)
            raise UserError(f"{error}{remedy}") from error
        if not (images or documents or self._config.exclude):
            self.empty_folders.append(top)
        self._take(images, documents)

    def _take(self, images: list[Entry], documents: list[Document]) -> None:
        """A file with an image's stem is its sidecar, which may hold its label and its own name."""
        by_stem = {names.stem(each.path): each for each in images} if documents else {}
        for document in sorted(documents, key=lambda each: each.path.endswith(".cls")):
            path, _, ending = document.path.rpartition(".")
            if not (image := by_stem.get(path)):
                self.documents.append(document)
            elif ending.lower() == "cls":
                image.label = tidy(document.read().decode(errors="replace"))
            elif ending.lower() == "json":
                with suppress(ValueError, TypeError, RecursionError):
                    fields = dict(json.loads(document.read()))
                    if isinstance(label := fields.get("label", ()), int | str | None):
                        image.label = "" if label is None else tidy(str(label))
                    if image.number != LOOSE and "filename" in fields:  # WebDataset renames them
                        image.name = str(fields["filename"]).rpartition("/")[2]
        for image in images:
            self.images[image.folder].append(image)

    def _drop_unpacked_archives(self) -> None:
        """An archive is spare if each of its images also lies loose, with that name and size."""
        for folder in list(self.images):  # but unpacking a class's archive may have been cut short
            if folder.endswith(".tar") and wordnet_id_in(folder.rpartition("/")[2]):
                self.images.pop(folder.removesuffix(".tar"), None)
        by_place: dict[str, list[Entry]] = defaultdict(list)
        for images in self.images.values():
            by_place["" if images[0].number == LOOSE else images[0].place] += images
        if not (loose := by_place.pop("", None)) or not by_place:
            return
        sizes = {(each.name, os.lstat(each.file).st_size) for each in loose}
        for place, images in by_place.items():
            if all((each.name, each.size) in sizes for each in images):
                self.unopened.append(path := self._path_of(Path(place)))
                self.documents = [e for e in self.documents if not is_within(e.path, path)]
                for folder in {each.folder for each in images}:
                    del self.images[folder]


def _is_spare(archive: str, beside: dict[str, os.DirEntry[str]]) -> bool:
    """Whether the archive is no part of the set, or a folder beside it is its unpacked form."""
    name = names.unpacked(archive)
    forms = (name, name.removeprefix("ILSVRC2012_img_"))
    folders = (Path(beside[each]) for each in forms if each in beside and beside[each].is_dir())
    is_unpacked = not wordnet_id_in(name) and any(any(each.iterdir()) for each in folders)
    return is_unpacked or bool(_NO_PART_OF_THE_SET.fullmatch(archive))
