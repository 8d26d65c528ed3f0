"""The images in one split's folders, as the sources of labels see them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from alexnet.data.sources.class_folders import ClassFolders
from alexnet.data.sources.containers.store import Indices
from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.cross_checks import Labels
from alexnet.data.sources.ground_truth import known_classes, official_name, official_number
from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.names import wordnet_id_in
from alexnet.data.sources.places import Places
from alexnet.data.sources.tables.columns import ABSENT
from alexnet.data.sources.tables.finding import Finder
from alexnet.data.sources.tables.table import Table


@dataclass(eq=False)
class Split:
    places: Places
    tops: list[Folder]
    names: set[str]  # the splits whose tables apply
    training_classes: Callable[[], list[str]] | None = None  # None: these images train

    def __post_init__(self) -> None:
        self.listing, self.vocabulary = self.places.listing, self.places.vocabulary
        self.others, self.top_set = self.places.others(self.tops), set(self.tops)
        any_name = self.places.request.labels == "folders"
        self.structure = ClassFolders(self.tops, self.others, self.is_class, any_name=any_name)
        self.class_of = self.structure.class_of()
        self.images = self.listing.images_in(self.class_of)
        numbers = enumerate(map(official_number, self.file_names()))
        self.official = {position: number for position, number in numbers if number}
        self.finder = functools.cache(self._new_finder)
        self.tables: list[Table] = []
        self.doubts: list[str] = []  # why a table gave no labels
        self.clear_labels()

    def clear_labels(self) -> None:
        self.labels = Labels(
            len(self.images),
            self.path_of,
            self.vocabulary,
            self.training_classes or list,
            imagenet=self.places.request.imagenet,
        )

    @property
    def has_named_table(self) -> bool:
        return any(table.document in self.places.labels for table in self.tables)

    @property
    def other_labels(self) -> str:
        """The keys that can overrule a table here, for a message."""
        return "data.labels=FILE" + " or data.labels=folders" * (len(self.structure.names) > 1)

    def file_names(self) -> Iterator[str]:
        return (image.name for image in self.listing.images(self.images))

    def path_of(self, position: int) -> str:
        return self.listing.path_of(int(self.images[position]))

    def is_class(self, name: str) -> bool:
        return bool(wordnet_id_in(name)) or self.vocabulary.find(name) is not None

    def shares_a_folder(self, some: Indices, others: NDArray[np.bool_]) -> bool:
        folders = self.listing.folder_numbers(self.images)
        return bool(np.isin(folders[some], np.unique(folders[others])).any())

    def known(self, codes: Indices) -> Iterator[tuple[int, str, str]]:
        """For each official image whose class is known: its code, that class and its name."""
        for position, number in self.official.items():
            if number in known_classes() and codes[position] != ABSENT:
                yield int(codes[position]), known_classes()[number], official_name(number)

    def with_ground_truth(self, source: LabelSource) -> list[LabelSource]:
        """Nothing, if it labels no image."""
        source.known = list(self.known(source.codes))
        return [source] if source.values else []

    def _new_finder(self, home: Folder | None, has_rivals: bool) -> Finder:
        folders = [each for each in home.walk() if each in self.class_of] if home else self.class_of
        rivals = (each for top in self.others for each in top.walk()) if has_rivals else ()
        return Finder(self.listing, folders, self.names, rivals)
