"""The classes found so far, which other sources may spell differently or give by WordNet id."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable

from alexnet.data.sources.names import class_key, composed, is_number, wordnet_id_in
from alexnet.data.sources.tables.class_maps import ClassMap, wordnet_ids


class Vocabulary:
    def __init__(self, class_maps: Callable[[], list[ClassMap]]) -> None:
        self._read_class_maps, self.class_maps = class_maps, functools.cache(self._class_maps)
        self.names: list[str] = []  # by a class's number, which is not yet its label
        self.ids: dict[int, str] = {}  # WordNet's, where known
        self.learned: dict[str, int] = {}  # what the numbers and foreign words of a source meant
        self._exact: dict[str, int] = {}
        self._loose: dict[str, int | None] = {}  # None where two classes share the key

    @property
    def is_the_users_own(self) -> bool:
        """There are classes, and none of them is known to be WordNet's."""
        return bool(self.names) and not self.ids

    def find(self, word: str, wordnet_id: str | None = None) -> int | None:
        wordnet_id = wordnet_id or wordnet_id_in(word)
        found = self._exact.get(composed(word), self._loose.get(class_key(word)))
        return self._loose.get(wordnet_id or "") if found is None else found

    def spelled(self, word: str) -> str:
        return word if (found := self.find(word)) is None else self.names[found]

    def translate(self, words: Iterable[str]) -> dict[str, str]:
        words = [word for word in words if not is_number(word)]
        return wordnet_ids(words, [] if all(map(wordnet_id_in, words)) else self.class_maps())

    def find_all(self, words: list[str]) -> list[int | None]:
        ids = self.translate(words)
        return [self.find(word, ids.get(word)) for word in words]

    def knows_any(self, words: list[str]) -> bool:
        return any(number is not None for number in self.find_all(words))

    def keep_apart(self, names: Iterable[str]) -> None:
        """Those that differ only in letter case or hyphens are found by their exact spelling."""
        counts = Counter(map(class_key, set(map(composed, names))))
        self._loose.update(dict.fromkeys(key for key in counts if counts[key] > 1))

    def enter(self, words: list[str], *, declared: bool = False) -> list[int]:
        """Each word's class. Two `declared` words are two classes, and so are A and a."""
        self.keep_apart(each for each in words if declared or len(each) == 1)
        ids, numbers = self.translate(words), []
        for word, number in zip(words, self.find_all(words), strict=True):
            if number is None:
                number = self._exact.get(composed(word)) if declared else self.find(word)
            if number is None:
                number = self._exact[composed(word)] = len(self.names)
                self.names.append(word)
                self._note(class_key(word), number)
            elif declared and composed(self.names[number]) == word:
                self.names[number] = word  # of two spellings, the one that most systems use
            if word in ids:
                self.identify(number, ids[word])
            numbers.append(number)
        return numbers

    def identify(self, number: int, wordnet_id: str) -> None:
        self._note(self.ids.setdefault(number, wordnet_id), number)

    def _class_maps(self) -> list[ClassMap]:
        for each in (found := self._read_class_maps()):
            self.keep_apart(each.classes if each.is_declared else ())
        return found

    def _note(self, key: str, number: int) -> None:
        if self._loose.setdefault(key, number) != number:
            self._loose[key] = None
