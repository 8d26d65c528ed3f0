"""Step 3: each source of labels is checked against the others, and against the known answers."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alexnet.data.classes import display_name, imagenet_classes
from alexnet.data.sources.claims import FOLDERS, Claim
from alexnet.data.sources.columns import ABSENT
from alexnet.data.sources.names import class_key, is_number
from alexnet.data.sources.numbers import likely_readings, settle
from alexnet.data.sources.store import Indices
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import UserError

logger = logging.getLogger(__name__)


class DisagreementError(UserError):
    pass


class Context(NamedTuple):
    vocabulary: Vocabulary
    training: Callable[[], list[str]]  # the training classes, if these are other images
    imagenet: bool  # the user says that this is ImageNet


class Labels:
    """Each image's class, by its number in the vocabulary, from one claim after another."""

    def __init__(self, size: int, path_of: Callable[[int], str], context: Context) -> None:
        self.classes: Indices = np.full(size, ABSENT, np.int32)
        self.sources: list[str] = []  # in words; each labels some image
        self.witnesses: list[str] = []  # each only agrees
        self.legends: list[str] = []  # the lists of classes that gave its numbers their meaning
        self.claims: list[Claim] = []
        self._path_of, self._context, self._vocabulary = path_of, context, context.vocabulary

    def overlaps(self, claim: Claim) -> bool:
        return bool(((claim.codes != ABSENT) & (self.classes != ABSENT)).any())

    def agrees_with(self, claim: Claim) -> bool:
        try:
            if claim.is_numbered or not self._vocabulary.knows_any(claim.values):
                self._learn(claim)
            else:
                self._compare(claim, self._found(claim))
        except DisagreementError:
            return False
        return True

    def add(self, claim: Claim) -> None:
        vocabulary, how = self._vocabulary, ""
        if self._says_what_it_means(claim):
            meaning = vocabulary.enter(claim.values, are_folders=claim.title == FOLDERS)
        else:
            meaning, how = self._decipher(claim)
        self._check_answers(claim, meaning)
        self._compare(claim, meaning)
        stated = _through(meaning, claim.codes)
        is_new = (self.classes == ABSENT) & (stated != ABSENT)
        np.copyto(self.classes, stated, where=is_new)
        (self.sources if is_new.any() else self.witnesses).append(claim.title + how)
        self.claims.append(claim)

    def check_file_names(self, names: Claim) -> None:
        """People sort ImageNet's files into classes of their own, so the ids need not agree."""
        vocabulary, pairs = self._vocabulary, names.pairs(self.classes)
        is_one_to_one = len({code for code, _ in pairs}) == len({c for _, c in pairs}) == len(pairs)
        if len({code for code, _ in pairs}) < len(pairs) and not vocabulary.ids:
            logger.warning(
                "Images with one WordNet id in their names have several classes by "
                f"{self.sources[0]}. Those classes are taken, and the ids are not."
            )
        for code, number in pairs:
            own, named = vocabulary.ids.get(number), names.values[code]
            if own is None and is_one_to_one:
                vocabulary.identify(number, named)
            elif own not in (None, named) and (
                own in imagenet_classes() or vocabulary.find(named) is not None
            ):
                raise self._disagreement(names, code, number, display_name(named))

    def _says_what_it_means(self, claim: Claim) -> bool:
        vocabulary = self._vocabulary
        if claim.is_numbered:
            # Numbered folders are classes, unless the training classes go by other names.
            is_foreign = vocabulary.names and not vocabulary.knows_any(claim.values)
            return claim.title == FOLDERS and not is_foreign
        is_learned = all(class_key(value) in vocabulary.learned for value in claim.values)
        return vocabulary.knows_any(claim.values) or not (self.overlaps(claim) or is_learned)

    def _found(self, claim: Claim) -> list[int]:
        found = self._vocabulary.find_all(claim.values)
        return [-2 if number is None else number for number in found]

    def _learn(self, claim: Claim) -> dict[int, int]:
        """What its codes stand for, where other sources label the same images."""
        meaning: dict[int, int] = {}
        taken: dict[int, int] = {}
        for (code, number), _ in Counter(claim.pairs(self.classes)).most_common():
            if code in meaning:
                other = display_name(self._vocabulary.names[meaning[code]])
                said = f"{claim.values[code]}, which elsewhere is {other}"
                raise self._disagreement(claim, code, number, said)
            if number in taken:
                said = f"{claim.values[code]}, where that class has {claim.values[taken[number]]}"
                raise self._disagreement(claim, code, number, said)
            meaning[code], taken[number] = number, code
        return meaning

    def _decipher(self, claim: Claim) -> tuple[list[int], str]:
        """For numbers, and for words that are not the classes' names."""
        vocabulary, meaning, how = self._vocabulary, self._learn(claim), ""
        keys = [class_key(value) for value in claim.values]
        unlabelled = claim.codes[(self.classes == ABSENT) & (claim.codes != ABSENT)]
        if needed := [code for code in np.unique(unlabelled).tolist() if code not in meaning]:
            if claim.is_numbered:
                names, how = self._settle(claim, meaning, needed)
            else:
                learned = (vocabulary.learned.get(keys[code]) for code in needed)
                names = [
                    claim.values[code] if number is None else vocabulary.names[number]
                    for code, number in zip(needed, learned, strict=True)
                ]
            meaning.update(zip(needed, vocabulary.enter(names), strict=True))
        elif claim.is_numbered:
            self._from_answers(claim)
        for code, number in meaning.items():
            vocabulary.learned.setdefault(keys[code], number)
        return [meaning.get(code, ABSENT) for code in range(len(keys))], how

    def _settle(
        self, claim: Claim, meaning: dict[int, int], needed: list[int]
    ) -> tuple[list[str], str]:
        vocabulary, numbers = self._vocabulary, list(map(int, claim.values))
        wanted = [numbers[code] for code in needed]
        if min(wanted) < 0:
            image = self._path_of(int(np.argmax(claim.codes == numbers.index(min(wanted)))))
            raise UserError(
                f"{image}: the label is {min(wanted)}, as in a test split.\n"
                "Name images that have labels with data.val=PATH."
            )
        evidence = self._from_answers(claim)
        evidence |= {numbers[code]: vocabulary.names[each] for code, each in meaning.items()}
        if evidence.keys() >= set(wanted):
            return [evidence[each] for each in wanted], ", numbered as its known images show"

        training = self._context.training()
        evidence = {number: vocabulary.spelled(name) for number, name in evidence.items()}
        learned = {
            int(k): vocabulary.names[c] for k, c in vocabulary.learned.items() if is_number(k)
        }
        both = learned | evidence
        if learned.items() <= both.items() and len(set(both.values())) == len(both):
            evidence = both
        if evidence.keys() >= set(wanted):
            return [evidence[each] for each in wanted], ", numbered as the training images are"

        imagenet = self._context.imagenet or bool(evidence or vocabulary.ids)
        ranks = likely_readings(vocabulary.legends(), training, imagenet=imagenet)
        if found := settle(
            claim.title, set(numbers), evidence, ranks, set(training), vocabulary.spelled
        ):
            self.legends.append(found.title.removesuffix(", from 1"))
            return [found.meaning[each] for each in wanted], f", numbered by {found.title}"
        if not (evidence or training or self._context.imagenet):
            return [f"{each:03}" for each in wanted], ", whose numbers are the classes"
        raise UserError(
            f"Nothing shows what the label {min(set(wanted) - evidence.keys())} in {claim.title} "
            "means: the numbers may count ImageNet's sorted ids, the devkit's, or a subset's own.\n"
            "Name a file that lists the classes in the labels' order with data.labels=FILE, or "
            "write the classes in place of the numbers."
        )

    def _from_answers(self, claim: Claim) -> dict[int, str]:
        """What its numbers stand for, by the official images that it labels."""
        if self._vocabulary.is_the_users_own:
            return {}
        first: dict[int | str, tuple[int, str, str]] = {}
        for code, class_id, name in claim.known:
            for key in (code, class_id):
                other_code, other_id, other = first.setdefault(key, (code, class_id, name))
                if (other_code, other_id) != (code, class_id):
                    raise UserError(
                        f"{claim.title} cannot be right: it gives {other} the label "
                        f"{claim.values[other_code]} and {name} the label {claim.values[code]}, "
                        f"but in every copy of ImageNet they are {display_name(other_id)} and "
                        f"{display_name(class_id)}.\n{_MEND}"
                    )
        spelled = self._vocabulary.spelled
        return {int(claim.values[code]): spelled(class_id) for code, class_id, _ in claim.known}

    def _check_answers(self, claim: Claim, meaning: list[int]) -> None:
        for code, class_id, name in claim.known:
            stated = self._vocabulary.ids.get(meaning[code])
            if stated != class_id and stated in imagenet_classes():
                raise UserError(
                    f"By {claim.title}, {name} is {display_name(stated or '')}, but in every copy "
                    f"of ImageNet it is {display_name(class_id)}.\n{_MEND}"
                )

    def _compare(self, claim: Claim, meaning: list[int]) -> None:
        for code, number in claim.pairs(self.classes):
            if meaning[code] != number:
                raise self._disagreement(claim, code, number, display_name(claim.values[code]))

    def _disagreement(self, claim: Claim, code: int, number: int, said: str) -> DisagreementError:
        position = int(np.argmax((claim.codes == code) & (self.classes == number)))
        first = next(each for each in self.claims if each.codes[position] != ABSENT)
        titles = (first.title, claim.title)
        remedies = ["data.labels=FILE"] * bool(first.table or claim.table)
        remedies += ["data.labels=folders"] * (FOLDERS in titles)
        if first.title == FOLDERS and len(first.values) <= 3:
            remedies.append("data.train and data.val, if those folders are splits")
        return DisagreementError(
            f"Two sources of labels differ on {self._path_of(position)}:\n"
            f"  {first.title}: {display_name(self._vocabulary.names[number])}\n"
            f"  {claim.title}: {said}\n"
            "Mend the wrong one"
            + f", or choose with {' or '.join(remedies)}" * bool(remedies)
            + "."
        )


_MEND = "Fetch or sort these labels again, or name others with data.labels=FILE."


def _through(meaning: list[int], codes: Indices) -> Indices:
    return np.array([*meaning, ABSENT], np.int32)[codes]  # ABSENT takes the last
