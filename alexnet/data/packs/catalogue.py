"""Which of a source's images go into a pack, in which split and in which order."""

import functools
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from alexnet.data.classes import (
    are_wordnet_ids,
    describe_imbalance,
    display_name,
    display_some,
    match_classes,
)
from alexnet.data.config import DEFAULT_HOLDOUT, DataConfig
from alexnet.data.decode import UnreadableImageError
from alexnet.data.packs.pack import RULES, Notes
from alexnet.data.sources.imagenet import require_whole_imagenet
from alexnet.data.sources.source import LOOSE, Entry, FileStats, Source, file_stat
from alexnet.errors import require
from alexnet.system.console import progress

ByClass = dict[str, list[Entry]]


def draw(seed: int, name: str) -> bytes:
    """A place in a seeded order. It depends only on the name, so subsets lie within larger ones."""
    return hashlib.blake2b(os.fsencode(f"{seed}/{name}"), digest_size=8).digest()


class Catalogue:
    def __init__(self, source: Source, config: DataConfig) -> None:
        self.source, self._config, self._root = source, config, config.root or "the data set"
        self.held_out = not source.val
        train, val = _by_class(source.train), _by_class(source.val)
        if config.name == "imagenet":
            splits = {"train": train, "val": val} if train else {"val": val}
            require_whole_imagenet({k: _sizes(each) for k, each in splits.items()})
        require(
            self.held_out or not train or config.holdout in (DEFAULT_HOLDOUT, None),
            f"data.holdout would do nothing, since {self._root} has a validation split.\n"
            "Leave that key out.",
        )
        self.classes = self._choose_classes(train or val)
        self.untrained = _sizes({k: val[k] for k in val.keys() - train.keys()} if train else {})
        if train:
            self._check_classes(train)
        train, val = ({k: each[k] for k in self.classes if k in each} for each in (train, val))
        if self.held_out:
            train, val = self._hold_out(train)
        self.train = self._cut(train, config.train_per_class)
        self.val = self._cut(val, config.val_per_class)
        require(
            self.val,
            f"No validation images are left for the classes {display_some(self.classes)}.\n"
            "Add some, or, where they are held out, give each class two different images.",
        )
        # Validation comes first, where one fault stops the work. Each split is read in the order
        # that is cheapest, and `positions` has each image's place in the pack's order.
        val_order, train_order = _reading_order(self.val), _reading_order(self.train)
        self.entries = [self.val[n] for n in val_order] + [self.train[n] for n in train_order]
        self.positions = np.concatenate([val_order + len(self.train), train_order])

    def __len__(self) -> int:
        return len(self.entries)

    def fingerprint(self) -> tuple[str, FileStats]:
        """A digest of all that decides the pack, and the stats that each start checks."""
        source, digest = self.source, hashlib.sha256(self.positions.data)
        settled = self.classes, source.aliases, source.val_split, source.official
        digest.update(ascii((*settled, bool(self.untrained))).encode())
        # These come first, so that a file which changes meanwhile is noticed at the next start.
        places = {e.place + os.sep * (e.number == LOOSE) for e in self.entries if e.place}
        stats = source.stats | {place: file_stat(place) for place in places}
        stat, real = functools.lru_cache(1)(file_stat), functools.lru_cache(1)(os.path.realpath)
        for each in self.entries:
            current = stat(each.file) + real(each.place) if each.place else ""
            digest.update(
                ascii((each.class_id, each.name, each.number, each.size, current)).encode()
            )
        return digest.hexdigest(), stats

    def notes(self) -> Notes:
        source, is_cut = self.source, bool(self.untrained)
        return Notes(self.describe(), source.aliases, is_cut, source.val_split, version=RULES)

    def describe(self) -> list[str]:
        """The plan: where each split and its labels come from, and what is left out."""
        origins, examples = self.source.origins, ", ".join(map(display_name, self.classes[:3]))
        lines = [f"Classes: {len(self.classes):,}, such as {examples}"]
        if self.train:
            lines.append(f"Training: {len(self.train):,} images {origins.get('train', '')}")
        held_out = f"held out, {100 * self._share_held_out:.3g}% of each class"
        where = held_out if self.held_out else origins.get("val", "")
        lines.append(f"Validation: {len(self.val):,} images {where}")
        for title, images in (("Training", self.train), ("Validation", self.val)):
            if imbalance := describe_imbalance(Counter(each.class_id for each in images)):
                lines.append(f"{title} is unbalanced, with {imbalance}")
        if self.untrained:
            lines.append(
                f"Validation is cut to the training classes, which leaves out "
                f"{self.untrained.total():,} images of {len(self.untrained):,} other classes"
            )
        return [line.strip() for line in lines + self.source.remarks]

    def _choose_classes(self, found: Iterable[str]) -> list[str]:
        """In label order. A class that the source declares keeps its label even without images."""
        wanted, seed = self._config.classes, self._config.subset_seed
        ids = sorted(found, key=functools.partial(draw, seed))
        ordered = self.source.classes or sorted(ids, key=os.fsencode)
        if not wanted and len(ids) > (self._config.max_classes or len(ids)):
            wanted = self._config.max_classes
        if isinstance(wanted, list):
            places = match_classes(wanted, ids, self.source.aliases)
            missing = [name for name, n in zip(wanted, places, strict=True) if n is None]
            require(
                not missing,
                f"data.classes names classes that {self._root} lacks: {display_some(missing)}.\n"
                f"It has {display_some(ids)}. Check the spelling, or name a root with them all.",
            )
            ids = [ids[place] for place in places if place is not None]
        elif wanted:
            require(
                wanted <= len(ids),
                f"data.classes={wanted}, but {self._root} has only {len(ids):,} classes.",
            )
            ids = ids[:wanted]
        return list(filter(set(ids).__contains__, ordered)) if wanted else ordered

    def _check_classes(self, train: ByClass) -> None:
        require(
            len(self.source.classes or train) > 1,
            f"There is only one class, {display_some(train)}, in {self._root}. Training needs two."
            "\nPoint data.root at the folder that holds train/, or at one with a folder per class.",
        )
        ids = (self.source.aliases.get(each, each) for each in [*train, *self.untrained])
        require(
            not self.untrained or are_wordnet_ids(ids) or isinstance(self._config.classes, list),
            f"Validation has classes that training lacks: {display_some(self.untrained)}.\nCheck "
            "their spelling, add their training images, or list the wanted ones in data.classes.",
        )

    def _drawn(self, images: list[Entry]) -> list[Entry]:
        seed = self._config.subset_seed  # without the ending, which some forms change
        return sorted(images, key=lambda e: (draw(seed, e.name.rsplit(".", 1)[0]), _tie(e)))

    @property
    def _share_held_out(self) -> float:
        train, val = self._config.train_per_class or 1, self._config.val_per_class or 1
        return self._config.holdout or val / (train + val)

    def _hold_out(self, images: ByClass) -> tuple[ByClass, ByClass]:
        """The share is drawn from the distinct files, and a file's copies go where it goes."""
        counts = self._config.train_per_class, self._config.val_per_class
        require(
            self._config.holdout or all(counts),
            "data.holdout=null goes by data.train_per_class and data.val_per_class.\n"
            "Give both of those, or a share such as data.holdout=0.1.",
        )
        limit = None if self._config.holdout else sum(filter(None, counts))
        images = {class_id: self._drawn(each)[:limit] for class_id, each in images.items()}
        originals, held_out = self._originals([e for each in images.values() for e in each]), set()
        for each in images.values():
            distinct = [image for image in dict.fromkeys(each) if image not in originals]
            share = max(1, round(self._share_held_out * len(distinct)))
            held_out.update(distinct[: min(share, len(distinct) - 1)])
        train: ByClass = defaultdict(list)
        val: ByClass = defaultdict(list)
        for class_id, each in images.items():
            for image in each:
                (val if originals.get(image, image) in held_out else train)[class_id].append(image)
        return train, val

    def _originals(self, images: list[Entry]) -> dict[Entry, Entry]:
        """For each copy, the first image with the same bytes. Only files of one size are read."""
        sizes = [
            file_stat(e.file).partition(":")[0] if e.number == LOOSE else e.size for e in images
        ]
        counts = Counter(map(str, sizes))
        alike = [e for e, size in zip(images, sizes, strict=True) if counts[str(size)] > 1]
        ordered, digests = [alike[n] for n in _reading_order(alike)], {}
        with progress("Looking for copies", len(alike)) as bar:
            for image, fetched in zip(ordered, self.source.fetch(ordered), strict=True):
                with suppress(UnreadableImageError):
                    digests[image] = hashlib.sha256(image.read(fetched)).digest()
                bar.advance()
        first: dict[object, Entry] = {}
        originals = {each: first.setdefault(digests.get(each, each), each) for each in alike}
        return {copy: original for copy, original in originals.items() if copy is not original}

    def _cut(self, images: ByClass, limit: int | None) -> list[Entry]:
        """Take up to `limit` of each class, and order them by class id and file name."""
        found = []
        for class_id in sorted(images, key=os.fsencode):
            chosen = self._drawn(images[class_id])[:limit] if limit else images[class_id]
            found += sorted(chosen, key=lambda each: (os.fsencode(each.name), _tie(each)))
        return found


def _by_class(images: list[Entry]) -> ByClass:
    found = defaultdict(list)
    for image in images:
        found[image.class_id].append(image)
    return found


def _sizes(images: ByClass) -> Counter[str]:
    return Counter({class_id: len(each) for class_id, each in images.items()})


def _tie(image: Entry) -> tuple[str, int]:
    """Files of one name come in the order of a walk through their folders or their archives."""
    return image.file.replace(os.sep, "\x01"), image.number


def _reading_order(images: list[Entry]) -> np.ndarray:
    places = {place: n for n, place in enumerate(sorted({each.place for each in images}))}
    numbers = np.fromiter((each.number for each in images), np.int64, len(images))
    return np.lexsort((numbers, np.fromiter((places[e.place] for e in images), np.int64)))
