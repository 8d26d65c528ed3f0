"""Class ids and the names that people see. Classes are keyed by id: two are called "crane"."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

MOST_CLASSES = 100_000

_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]\d+)?([eE]\+\d\d)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# How spreadsheets, pandas and people say that a row has no label.
_NO_VALUE = re.compile(r"nan|#?n/a|<na>|null|#[A-Z/0]+[!?]|unlabell?ed|-1(00)?([.,]0+)?", re.I)
_WORDNET_ID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)", re.I)


@functools.cache
def imagenet_classes() -> dict[str, str]:
    """ILSVRC-2012's 1,000 WordNet ids in label order, each with a short name."""
    table = resources.files("alexnet.data").joinpath("imagenet_classes.txt").read_text("utf-8")
    return dict(line.split(" ", 1) for line in table.splitlines() if not line.startswith("#"))


def class_name(class_id: str) -> str:
    return imagenet_classes().get(class_id, class_id)


def display_name(class_id: str) -> str:
    name = class_name(class_id)
    return class_id if name == class_id else f"{name} ({class_id})"


def display_some(ids: Iterable[str], limit: int = 5) -> str:
    """The first few of these classes or files, for a message."""
    ordered = sorted(ids)
    more = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return ", ".join(map(display_name, ordered[:limit])) + more


def describe_imbalance(counts: Mapping[str, int]) -> str:
    """Empty, unless some class has over one and a half times as many images as another."""
    ranked = sorted(counts, key=counts.__getitem__)
    if not ranked or counts[ranked[-1]] <= 1.5 * counts[ranked[0]]:
        return ""
    fewest, most = (f"{counts[each]:,} ({class_name(each)})" for each in (ranked[0], ranked[-1]))
    return f"images per class from {fewest} to {most}"


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def wordnet_id_in(name: str) -> str | None:
    found = _WORDNET_ID.search(name)
    return found[0].lower() if found else None


def are_wordnet_ids(ids: Iterable[str]) -> bool:
    return {wordnet_id_in(each) == each for each in ids} == {True}


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems store the two as one."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Without what saving a table may change: letter case, and the zeros before a number."""
    name = composed(name).casefold()
    return (name.lstrip("0") or "0") if is_number(name) else name


def class_key(name: str) -> str:
    """The same for the spellings of one class, such as `Sea lion` and `sea_lion`."""
    name = re.sub("[.,]", "", name) if _THOUSANDS.fullmatch(name) else name
    return re.sub(r"[-_\s]+", " ", unicodedata.normalize("NFKC", folded(name)))


@functools.lru_cache(1 << 16)
def tidy(cell: str) -> str:
    """A label without what saving a table adds, such as the `.0` of a number. Empty for none."""
    cell = " ".join(composed(cell).split())
    if _NO_VALUE.fullmatch(cell):
        return ""
    if _THOUSANDS.fullmatch(cell):  # 1,000 may be 1 or a thousand, and is at any rate not `1`
        return cell
    if _NUMBER.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    first = re.split(r"[\s,;]", cell, maxsplit=1)[0].lower()  # an id, before boxes or names
    return first if wordnet_id_in(first) == first else cell


def wordnet_ids(names: Iterable[str]) -> dict[str, str]:
    """The ids that these classes hold in their names, or have by ImageNet's names for them.

    ImageNet's names count for all classes or for none: CIFAR's `plane` is no carpenter's tool.
    """
    held = {name: wordnet_id_in(name) for name in names}
    by_name = {class_key(name): class_id for class_id, name in imagenet_classes().items()}
    del by_name["cardigan"], by_name["crane"], by_name["maillot"]  # two classes are called so
    named = {name: held[name] or by_name.get(class_key(name.partition(",")[0])) for name in held}
    found = named if all(named.values()) else held
    return {name: class_id for name, class_id in found.items() if class_id}


def match_classes(
    names: Sequence[str], known: Sequence[str], aliases: Mapping[str, str] | None = None
) -> list[int | None]:
    """Each name's place in `known`: by its spelling, by a looser one, or by its WordNet id.

    `aliases` gives the ids of classes whose names do not show them.
    """
    ids = wordnet_ids(names) | wordnet_ids(known) | dict(aliases or {})
    found: list[int | None] = [None] * len(names)
    for form in (composed, class_key, ids.get):
        counts = Counter(map(form, known))
        places = {key: n for n, key in enumerate(map(form, known)) if key and counts[key] == 1}
        taken = set(found)  # so that `a` does not join `A`, which has matched already
        for number, name in enumerate(names):
            if found[number] is None and (place := places.get(form(name) or "")) not in taken:
                found[number] = place
    return found
