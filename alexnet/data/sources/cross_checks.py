"""Each source of labels is checked against the others, and against the ground truth."""

from collections.abc import Callable

import numpy as np

from alexnet.data.classes import display_name, imagenet_classes
from alexnet.data.sources.containers.store import Indices
from alexnet.data.sources.label_source import FOLDERS, LabelSource
from alexnet.data.sources.names import class_key, composed, is_number
from alexnet.data.sources.numbers import likely_readings, settle
from alexnet.data.sources.tables.columns import ABSENT
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import UserError


class DisagreementError(UserError):
    pass


class Labels:
    """Each image's class, by its number in the vocabulary, from one source after another."""

    def __init__(
        self,
        size: int,
        path_of: Callable[[int], str],
        vocabulary: Vocabulary,
        training: Callable[[], list[str]],  # the training classes, if these are other images
        *,
        imagenet: bool,  # the user says that this is ImageNet
    ) -> None:
        self.classes: Indices = np.full(size, ABSENT, np.int32)
        self.titles: list[str] = []  # of the sources that label some image
        self.witnesses: list[str] = []  # of those that only agree
        self.class_maps: list[str] = []  # the lists of classes that gave its numbers their meaning
        self.all: list[LabelSource] = []
        self.warnings: list[str] = []
        self._path_of, self._vocabulary = path_of, vocabulary
        self._training, self._imagenet = training, imagenet

    def overlaps(self, source: LabelSource) -> bool:
        return bool(((source.codes != ABSENT) & (self.classes != ABSENT)).any())

    def agrees_with(self, source: LabelSource) -> bool:
        try:
            if source.is_numbered or not self._vocabulary.knows_any(source.values):
                self._learn(source)
            else:
                self._compare(source, self._found(source))
        except DisagreementError:
            return False
        return True

    def add(self, *sources: LabelSource) -> None:
        for source in sources:
            self._add(source)

    def _add(self, source: LabelSource) -> None:
        vocabulary, how = self._vocabulary, ""
        if self._says_what_it_means(source):
            meaning = vocabulary.enter(source.values, declared=source.is_declared)
            self._warn_of_merging(source, meaning)
        else:
            meaning, how = self._decipher(source)
        self._check_ground_truth(source, meaning)
        self._compare(source, meaning)
        stated = _through(meaning, source.codes)
        is_new = (self.classes == ABSENT) & (stated != ABSENT)
        np.copyto(self.classes, stated, where=is_new)
        (self.titles if is_new.any() else self.witnesses).append(source.title + how)
        self.all.append(source)

    def check_file_names(self, names: LabelSource) -> None:
        """People sort ImageNet's files into classes of their own, so the ids need not agree."""
        vocabulary, pairs = self._vocabulary, names.pairs(self.classes)
        is_one_to_one = len({code for code, _ in pairs}) == len({c for _, c in pairs}) == len(pairs)
        if len({code for code, _ in pairs}) < len(pairs) and not vocabulary.ids:
            self.warnings.append(
                "Images with one WordNet id in their names have several classes by "
                f"{self.titles[0]}. Those classes are taken, and the ids are not."
            )
        for code, number in pairs:
            own, named = vocabulary.ids.get(number), names.values[code]
            if own is None and is_one_to_one:
                vocabulary.identify(number, named)
            elif own not in (None, named) and (
                own in imagenet_classes() or vocabulary.find(named) is not None
            ):
                raise self._disagreement(names, code, number, display_name(named))

    def _warn_of_merging(self, source: LabelSource, meaning: list[int]) -> None:
        first: dict[int, str] = {}
        for value, number in zip(source.values, meaning, strict=True):
            if composed(other := first.setdefault(number, value)) != composed(value):
                self.warnings.append(
                    f"In {source.title}, {other!r} and {value!r} are taken for one class. If they "
                    "are two, name that table, or a list of all classes, with data.labels=FILE."
                )

    def _says_what_it_means(self, source: LabelSource) -> bool:
        vocabulary = self._vocabulary
        if source.is_numbered:
            # Numbered folders are classes, unless the training classes go by other names.
            is_foreign = vocabulary.names and not vocabulary.knows_any(source.values)
            return source.title == FOLDERS and not is_foreign
        is_learned = all(class_key(value) in vocabulary.learned for value in source.values)
        return vocabulary.knows_any(source.values) or not (self.overlaps(source) or is_learned)

    def _found(self, source: LabelSource) -> list[int]:
        found = self._vocabulary.find_all(source.values)
        return [-2 if number is None else number for number in found]

    def _learn(self, source: LabelSource) -> dict[int, int]:
        """What its codes stand for, where other sources label the same images."""
        meaning: dict[int, int] = {}
        taken: dict[int, int] = {}
        for (code, number), _ in source.pairs(self.classes).most_common():
            if code in meaning:
                other = display_name(self._vocabulary.names[meaning[code]])
                said = f"{source.values[code]}, which elsewhere is {other}"
                raise self._disagreement(source, code, number, said)
            if number in taken:
                said = f"{source.values[code]}, where that class has {source.values[taken[number]]}"
                raise self._disagreement(source, code, number, said)
            meaning[code], taken[number] = number, code
        return meaning

    def _decipher(self, source: LabelSource) -> tuple[list[int], str]:
        """For numbers, and for words that are not the classes' names."""
        vocabulary, meaning, how = self._vocabulary, self._learn(source), ""
        keys = [class_key(value) for value in source.values]
        unlabelled = source.codes[(self.classes == ABSENT) & (source.codes != ABSENT)]
        if needed := [code for code in np.unique(unlabelled).tolist() if code not in meaning]:
            if source.is_numbered:
                names, how = self._settle(source, meaning, needed)
            else:
                learned = (vocabulary.learned.get(keys[code]) for code in needed)
                names = [
                    source.values[code] if number is None else vocabulary.names[number]
                    for code, number in zip(needed, learned, strict=True)
                ]
            meaning.update(zip(needed, vocabulary.enter(names), strict=True))
        elif source.is_numbered:
            self._from_ground_truth(source)
        for code, number in meaning.items():
            vocabulary.learned.setdefault(keys[code], number)
        return [meaning.get(code, ABSENT) for code in range(len(keys))], how

    def _settle(
        self, source: LabelSource, meaning: dict[int, int], needed: list[int]
    ) -> tuple[list[str], str]:
        vocabulary, numbers = self._vocabulary, list(map(int, source.values))
        wanted = [numbers[code] for code in needed]
        evidence = self._from_ground_truth(source)
        evidence |= {numbers[code]: vocabulary.names[each] for code, each in meaning.items()}
        if evidence.keys() >= set(wanted):
            return [evidence[each] for each in wanted], ", numbered as its known images show"

        training = self._training()
        evidence = {number: vocabulary.spelled(name) for number, name in evidence.items()}
        learned = {
            int(k): vocabulary.names[c] for k, c in vocabulary.learned.items() if is_number(k)
        }
        both = learned | evidence
        if learned.items() <= both.items() and len(set(both.values())) == len(both):
            evidence = both
        if evidence.keys() >= set(wanted):
            return [evidence[each] for each in wanted], ", numbered as the training images are"

        imagenet = self._imagenet or bool(evidence or vocabulary.ids)
        ranks = likely_readings(vocabulary.class_maps(), training, imagenet=imagenet)
        if found := settle(
            source.title, set(numbers), evidence, ranks, set(training), vocabulary.spelled
        ):
            self.class_maps.append(found.title.removesuffix(", from 1"))
            return [found.meaning[each] for each in wanted], f", numbered by {found.title}"
        if not (evidence or training or self._imagenet):
            return [f"{each:03}" for each in wanted], ", whose numbers are the classes"
        raise UserError(
            f"Nothing shows what the label {min(set(wanted) - evidence.keys())} in {source.title} "
            "means: the numbers may count ImageNet's sorted ids, the devkit's, or a subset's own.\n"
            "Name a file that lists the classes in the labels' order with data.labels=FILE, or "
            "write the classes in place of the numbers."
        )

    def _from_ground_truth(self, source: LabelSource) -> dict[int, str]:
        """What its numbers stand for, by the official images that it labels."""
        if self._vocabulary.is_the_users_own:
            return {}
        first: dict[int | str, tuple[int, str, str]] = {}
        for code, class_id, name in source.known:
            for key in (code, class_id):
                other_code, other_id, other = first.setdefault(key, (code, class_id, name))
                if (other_code, other_id) != (code, class_id):
                    raise UserError(
                        f"{source.title} cannot be right: it gives {other} the label "
                        f"{source.values[other_code]} and {name} the label {source.values[code]}, "
                        f"but in every copy of ImageNet they are {display_name(other_id)} and "
                        f"{display_name(class_id)}.\n{_MEND}"
                    )
        spelled = self._vocabulary.spelled
        return {int(source.values[code]): spelled(class_id) for code, class_id, _ in source.known}

    def _check_ground_truth(self, source: LabelSource, meaning: list[int]) -> None:
        for code, class_id, name in source.known:
            stated = self._vocabulary.ids.get(meaning[code])
            if stated != class_id and stated in imagenet_classes():
                raise UserError(
                    f"By {source.title}, {name} is {display_name(stated or '')}, but in every copy "
                    f"of ImageNet it is {display_name(class_id)}.\n{_MEND}"
                )

    def _compare(self, source: LabelSource, meaning: list[int]) -> None:
        for code, number in source.pairs(self.classes):
            if meaning[code] != number:
                raise self._disagreement(source, code, number, display_name(source.values[code]))

    def _disagreement(
        self, source: LabelSource, code: int, number: int, said: str
    ) -> DisagreementError:
        position = int(np.argmax((source.codes == code) & (self.classes == number)))
        first = next(each for each in self.all if each.codes[position] != ABSENT)
        titles = (first.title, source.title)
        remedies = ["data.labels=FILE"] * bool(first.table or source.table)
        remedies += ["data.labels=folders"] * (FOLDERS in titles)
        if first.title == FOLDERS and len(first.values) <= 3:
            remedies.append("data.train and data.val, if those folders are splits")
        return DisagreementError(
            f"Two sources of labels differ on {self._path_of(position)}:\n"
            f"  {first.title}: {display_name(self._vocabulary.names[number])}\n"
            f"  {source.title}: {said}\n"
            "Mend the wrong one"
            + f", or choose with {' or '.join(remedies)}" * bool(remedies)
            + "."
        )


_MEND = "Fetch or sort these labels again, or name others with data.labels=FILE."


def _through(meaning: list[int], codes: Indices) -> Indices:
    return np.array([*meaning, ABSENT], np.int32)[codes]  # ABSENT takes the last
