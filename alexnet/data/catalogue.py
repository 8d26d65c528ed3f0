"""Which images go into a pack, with which labels and in which order.

The list lives in a temporary SQLite file, which sorts on disk: memory does not grow with the
number of images, and a killed process leaves nothing behind.
"""

import functools
import hashlib
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from alexnet.data.classes import are_wordnet_ids, display_some, imagenet_classes
from alexnet.data.config import DataConfig
from alexnet.data.fingerprint import WATCH_ALL_UP_TO, WATCHED_SAMPLE, FileStats, file_stat
from alexnet.data.source import WHOLE_FILE, Entry, Source
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import require

IMAGENET_COUNTS = {"train": 1_281_167, "val": 50_000}
SPLIT_NAMES = {"train": "training", "val": "validation"}

# Files of one name come in the order of a walk through their folders, however they were listed.
_TIES = (
    f"CASE start WHEN {WHOLE_FILE} THEN replace(CAST(path AS TEXT), '{os.sep}', char(1)) END, rowid"
)
_FIRST_OF_CLASS = f"SELECT rowid FROM found WHERE split = ? AND class = ? ORDER BY lot, {_TIES}"


class Catalogue:
    def __init__(self, source: Source, config: DataConfig, *, training: bool) -> None:
        self._config, self._root = config, config.root or "the data set"
        self._db = sqlite3.connect("")
        self._db.execute(
            "CREATE TABLE found (split, class, name, path, start, length, container, lot)"
        )
        self.held_out = source.val is None
        self.untrained: Counter[str] = Counter()  # validation images of classes that training lacks
        try:
            self._select(source, training)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return self.counts.total()

    def entries(self) -> Iterator[Entry]:
        """In the source's order, with validation first, where one fault stops the work."""
        for *texts, start, length, inner in self._plan(
            "class, name, path, start, length, container"
        ):
            class_id, name, path = map(os.fsdecode, texts)
            yield Entry(class_id, name, path, start, length, None, inner)

    def positions(self) -> Iterator[int]:
        """Each entry's place in canonical order: training first, then by class id and file name."""
        return (position for (position,) in self._plan("position"))

    def fingerprint(self) -> tuple[str, FileStats]:
        """A digest of all entries and their files' stats, and the few to check each time."""
        digest, stats = hashlib.sha256(repr(self.counts["val"]).encode()), {}
        stride = 1 if len(self) <= WATCH_ALL_UP_TO else len(self) // WATCHED_SAMPLE
        path, current, real_folder = "", "", functools.lru_cache(4096)(os.path.realpath)
        for number, entry in enumerate(self.entries()):
            if entry.path != path:
                path, current = entry.path, file_stat(entry.path)
                if entry.offset != WHOLE_FILE or number % stride == 0:
                    stats[path] = current
                if (folder := path.rpartition(os.sep)[0]) and real_folder(folder) != folder:
                    current += f" in {real_folder(folder)}"
            digest.update(ascii((*entry[:6], current)).encode())
        return digest.hexdigest(), stats

    def _select(self, source: Source, training: bool) -> None:
        config = self._config
        is_wanted = (
            config.classes or config.name != "imagenet"
        )  # which has the same classes in both
        needs_train = training or self.held_out or (is_wanted and source.train is not None)
        require(
            source.train is not None or not needs_train,
            f"There are only validation images in {self._root}. Training needs a train split too."
            "\nIf it is there under another name, give that as data.train=PATH.",
        )
        train = self._add("train", source.train or ()) if needs_train else Counter[str]()
        val = self._add("val", source.val or ())
        require(train or not needs_train, f"Found no training images in {self._root}.")
        require(val or self.held_out, f"The validation split of {self._root} holds no images.")
        if config.name == "imagenet":
            _check_imagenet({"train": train, "val": val} if needs_train else {"val": val})
        self.classes = self._choose_classes(train or val, source.classes)
        self.trained = train.keys() & self.classes
        if train:
            known = {*train, *(source.classes or ())}
            self.untrained.update({each: val[each] for each in val.keys() - known})
            _check_classes(known, val, self._root, is_listed=isinstance(config.classes, list))
        self._db.execute("CREATE INDEX lots ON found (split, class, lot)")
        chosen = set(self.classes)
        for class_id in train | val:
            self._cut(class_id, train[class_id], training, is_chosen=class_id in chosen)
        self._db.execute(
            "CREATE TABLE plan AS SELECT *, rowid AS arrival,"
            f" ROW_NUMBER() OVER (ORDER BY split, class, name, {_TIES}) - 1 AS position"
            " FROM found ORDER BY split DESC, arrival"
        )
        self.counts = Counter(dict(self._db.execute("SELECT split, COUNT(*) FROM plan GROUP BY 1")))
        require(
            self.counts["val"],
            f"No validation images are left for the classes {display_some(self.classes)}.\n"
            "Add some, or, where they are held out, give each class at least two images.",
        )

    def _add(self, split: str, entries: Iterable[Entry]) -> Counter[str]:
        counts = Counter[str]()

        def rows() -> Iterator[tuple[object, ...]]:
            for entry in entries:
                counts[entry.class_id] += 1
                # Bytes, since file names need not be valid Unicode. Forms change a name's ending.
                texts = map(os.fsencode, (entry.class_id, entry.name, entry.path))
                lot = self._lot(entry.name.rsplit(".", 1)[0])
                yield split, *texts, entry.offset, entry.length, entry.container, lot

        self._db.executemany("INSERT INTO found VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows())
        return counts

    def _lot(self, name: str) -> bytes:
        """A seeded draw that depends only on the name, so small subsets nest in large ones."""
        text = os.fsencode(f"{self._config.subset_seed}/{name}")
        return hashlib.blake2b(text, digest_size=8).digest()

    def _choose_classes(self, found: Iterable[str], declared: list[str] | None) -> list[str]:
        """In label order. A declared class keeps its label even if it has no images."""
        ids, wanted = sorted(found, key=self._lot), self._config.classes
        ordered = declared or sorted(ids, key=os.fsencode)
        if not wanted:
            return ordered
        if isinstance(wanted, list):
            chosen = _named_among(wanted, ids, self._root)
        else:
            require(
                wanted <= len(ids),
                f"data.classes={wanted}, but {self._root} has only {len(ids):,} classes.",
            )
            chosen = set(ids[:wanted])
        return [each for each in ordered if each in chosen]

    def _cut(self, class_id: str, count: int, training: bool, *, is_chosen: bool) -> None:
        config, key = self._config, os.fsencode(class_id)
        if self.held_out:
            share = min(max(1, round(config.holdout * count)), count - 1)
            self._db.execute(
                f"UPDATE found SET split = 'val' WHERE rowid IN ({_FIRST_OF_CLASS} LIMIT ?)",
                ("train", key, share),
            )
        limits = {"train": config.train_per_class if training else 0, "val": config.val_per_class}
        for split, limit in limits.items():
            if (keep := limit if is_chosen else 0) is not None:
                self._db.execute(
                    f"DELETE FROM found WHERE rowid IN ({_FIRST_OF_CLASS} LIMIT -1 OFFSET ?)",
                    (split, key, keep),
                )

    def _plan(self, columns: str) -> Iterator[Any]:
        return self._db.execute(f"SELECT {columns} FROM plan ORDER BY rowid")


def _named_among(wanted: list[str], found: list[str], root: str) -> set[str]:
    vocabulary = Vocabulary(list)
    vocabulary.enter(found, declared=True)
    numbers = dict(zip(wanted, vocabulary.find_all(wanted), strict=True))
    missing = [name for name in wanted if numbers[name] is None]
    require(
        not missing,
        f"data.classes names classes that {root} lacks: {display_some(missing)}.\n"
        f"It has {display_some(found)}. Check their spelling, or take them off the list.",
    )
    return {vocabulary.names[number] for number in numbers.values() if number is not None}


def _check_classes(train: set[str], val: Counter[str], root: str, *, is_listed: bool) -> None:
    require(
        len(train) > 1,
        f"There is only one class, {display_some(train)}, in {root}. Training needs at least two.\n"
        "Point data.root at the folder that holds train/, or at one with a folder per class.",
    )
    unknown = val.keys() - train
    # Some classes beside the whole validation split, and not just a name that is spelled otherwise.
    is_subset = are_wordnet_ids(train) and are_wordnet_ids(unknown)
    is_subset |= train <= val.keys() and not are_wordnet_ids(train)
    require(
        not unknown or is_subset or is_listed,
        f"Validation has classes that training lacks: {display_some(unknown)}.\n"
        "Check their spelling, add their training images, or list the wanted ones in data.classes.",
    )


def _check_imagenet(splits: dict[str, Counter[str]]) -> None:
    faults = []
    for split, counts in splits.items():
        name, expected = SPLIT_NAMES[split], IMAGENET_COUNTS[split]
        if counts.total() != expected:
            faults.append(f"{counts.total():,} {name} images instead of {expected:,}")
        if counts and (missing := imagenet_classes().keys() - counts.keys()):
            faults.append(f"no {name} images of {display_some(missing)}")
        if foreign := counts.keys() - imagenet_classes().keys():
            faults.append(f"{name} classes that are not ImageNet's: {display_some(foreign)}")
    require(
        not faults,
        "\n  ".join(["data.root is not the whole of ILSVRC-2012. It has:", *faults])
        + "\nComplete the copy, or use what is there with data=folder.",
    )
