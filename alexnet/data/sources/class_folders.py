"""Which folders inside a split are its classes."""

from collections import Counter
from collections.abc import Callable, Collection

from alexnet.data.classes import display_name, display_some
from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.names import (
    composed,
    is_part_name,
    is_working_name,
    other_words,
    shape,
    split_in,
    wordnet_id_in,
)
from alexnet.data.sources.split_folders import explain_closed, holders, lie_in_classes
from alexnet.errors import UserError, require


class ClassFolders:
    """The classes are the first folders in which the images' paths differ, but for mere parts."""

    def __init__(
        self,
        tops: list[Folder],
        skipped: Collection[Folder],
        is_class: Callable[[str], bool],
        *,
        any_name: bool,
    ) -> None:
        self.above: list[Folder] = []  # the tops, wrappers and parts; their images have no class
        self.classes: dict[Folder, str] = {}
        self._skipped, self._any_name = skipped, any_name
        if lie_in_classes(tops):
            self.classes = {top: top.parent.name for top in tops if top.parent}
            return
        found = self._below(tops)
        while self._is_wrapper(found) and not is_class(found[0].name):
            found = self._below(found)
        if any_name:
            found += [e for parent in self.above for e in parent.hidden_holders()]
        classes = [each for each in found if any_name or is_class(each.name) or _may_be_class(each)]
        self.classes = {folder: folder.name for folder in classes or found}

    @property
    def names(self) -> set[str]:
        return set(map(composed, self.classes.values()))

    def class_of(self) -> dict[Folder, str | None]:
        """For every folder of the split."""
        inside = {each: name for top, name in self.classes.items() for each in top.walk()}
        return dict.fromkeys(self.above) | inside

    def check_none_is_lost(self) -> None:
        """Losing a class would shift the labels."""
        names, known = self.names, {*self.classes, *self.above, *self._skipped}
        for parent in {folder.parent for folder in self.classes if folder.parent}:
            for link in parent.contents.broken_links:
                raise UserError(f"The link {link} leads nowhere. Mend it or remove it.")
            for name, path in parent.closed_archives().items():
                require(not wordnet_id_in(name), explain_closed(path))
            with_images = set(holders(parent))
            for each in parent.children:
                if composed(each.name) in names or each in known or each in with_images:
                    continue
                if wordnet_id_in(each.name) or _is_an_empty_class(each):
                    raise UserError(
                        f"The class {display_name(each.name)} is empty: {each.path} holds no "
                        "images.\nAdd some or remove it."
                    )

    def check_they_are_classes(self) -> None:
        """Splits under unknown names, copies of one set, and groups hold classes and are none."""
        if self._any_name or len(self.names) < 2 or any(map(wordnet_id_in, self.names)):
            return
        names = self.names
        inside = {top: {each.name for each in holders(_unwrapped(top))} for top in self.classes}
        inside = {top: {e for e in inner if not is_part_name(e)} for top, inner in inside.items()}
        sizes = {top: sum(each.contents.images for each in top.walk()) for top in inside}
        largest = max(sizes, key=lambda top: (bool(inside[top]), sizes[top]))
        counts = Counter(name for inner in inside.values() for name in inner)
        shared = [name for name in counts if counts[name] > 1]
        are_copies = len(shared) > 1 and len(inside) <= max(3, len(shared))
        is_the_set = len(inside[largest]) == counts.total() > 1
        is_the_set &= sizes[largest] >= 0.8 * sum(sizes.values())
        is_in_a_split = self.above and split_in(self.above[0].name) and self.above[0].parent
        # Such as a/abbey and b/bakery: only the inner names say something.
        are_groups = all(inside.values()) and _say_nothing(self.names) and not _say_nothing(counts)
        if (
            any(map(wordnet_id_in, counts))
            or are_groups
            or any(len(names & inner) > 1 for inner in inside.values())
            or ((are_copies or is_the_set) and not is_in_a_split)
        ):
            raise UserError(
                f"The classes could be {display_some(names, 3)}, or else the folders in "
                f"{largest.path}: {display_some(inside[largest], 3)}.\nName the folders that hold "
                "the classes with data.train=PATH and data.val=PATH, where * stands for several, "
                "or take the former with data.labels=folders."
            )

    def _is_wrapper(self, found: list[Folder]) -> bool:
        return len({each.name for each in found}) == 1 and any(map(holders, found))

    def _below(self, folders: list[Folder]) -> list[Folder]:
        found = []
        for folder in folders:
            self.above.append(folder)
            inside = [each for each in holders(folder) if each not in self._skipped]
            plain = sum(each.kind == "folder" and not is_part_name(each.name) for each in inside)
            shapes = Counter(shape(each.name) for each in inside)
            for each in inside:
                if self._is_part(each, plain, shapes):
                    found += self._below([each])
                elif each.kind == "folder" or wordnet_id_in(each.name) or not plain:
                    found.append(each)  # any other archive beside folders is a download, say
        return found

    def _is_part(self, folder: Folder, plain: int, shapes: Counter[str]) -> bool:
        name, is_alone = folder.name, shapes.total() == 1
        if wordnet_id_in(name):
            return False
        if folder.kind == "columnar" or (is_alone and folder.parent and name == folder.parent.name):
            return True
        if folder.kind == "archive":
            if plain:
                return False
            is_shard = holders(_unwrapped(folder)) or any(
                e.contents.labelled for e in folder.walk()
            )
            if is_alone or (shapes[shape(name)] > 1 and is_shard):
                return True
        if self._any_name and not (holders(folder) or is_alone):
            return False
        if split_in(name) and (folder.kind == "archive" or not other_words(name)):
            return is_alone or shapes[shape(name)] > 1
        is_one_of_few = plain == 0 or (plain == 1 and not holders(folder))
        return is_part_name(name) and is_one_of_few and not self._any_name


def _may_be_class(folder: Folder) -> bool:
    return not is_working_name(folder.name)


def _is_an_empty_class(folder: Folder) -> bool:
    is_likely = folder.kind == "folder" and _may_be_class(folder) and not split_in(folder.name)
    return is_likely and not any(each.contents.others for each in folder.walk())


def _say_nothing(names: Collection[str]) -> bool:
    """They only count, by numbers or by single letters."""
    return len({shape(f"_{name}") for name in names}) == 1


def _unwrapped(folder: Folder) -> Folder:
    """An archive often holds one folder of its own name."""
    inside = holders(folder)
    return _unwrapped(inside[0]) if [each.name for each in inside] == [folder.name] else folder
