"""The WordNet ids behind classes that go by names or numbers, for a net that knows only ids."""

import re

from alexnet.data.classes import imagenet_classes
from alexnet.data.sources.names import is_number
from alexnet.data.sources.numbers import likely_readings, settle
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import UserError

# Its makers number the folders by ImageNet's sorted ids.
_IMAGENET_V2 = re.compile(r"imagenet[-_]?v2", re.I)


def imagenet_ids(
    vocabulary: Vocabulary, known: list[tuple[int, str]], paths: list[str]
) -> dict[str, str]:
    """`known` pairs classes with the true ids of the official images in them."""
    names, pairs = vocabulary.names, set(known) | set(vocabulary.ids.items())
    if not len(pairs) == len({number for number, _ in pairs}) == len({id_ for _, id_ in pairs}):
        return {}
    found = {names[number]: class_id for number, class_id in pairs}
    if len(found) < len(names) and all(map(is_number, names)):
        evidence = {int(name): class_id for name, class_id in found.items()}
        if not evidence and any(map(_IMAGENET_V2.search, paths)):
            evidence = dict(enumerate(imagenet_classes()))
        ranks = likely_readings(vocabulary.class_maps(), [], imagenet=True)
        try:
            reading = settle("", set(map(int, names)), evidence, ranks, set(), str)
        except UserError:  # that matters only to a net that needs the ids
            return {}
        found = {name: reading.meaning[int(name)] for name in names} if reading else {}
    return {name: meant for name, meant in found.items() if name != meant}
