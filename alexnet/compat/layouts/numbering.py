"""From the numbers that Caffe lists, Parquet and WebDataset use as labels to class ids."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence

from alexnet.data.classes import WORDNET_ID, are_wordnet_ids, imagenet_classes
from alexnet.errors import UserError

Examples = Iterable[tuple[str, int]]  # an image's path, and its label

_IMAGENET_TRAIN_NAME = re.compile(r"(n\d{8})_", re.I)
_IMAGENET_NAME = re.compile(r"n\d{8}_|ilsvrc2012_val_", re.I)


class Numbering:
    """The first that applies: WordNet ids in the training images' paths, ids that the source
    states, the training folders, ImageNet's order for ImageNet's files, or the numbers themselves.
    """

    def __init__(
        self, stated: Sequence[str] | None, training: Callable[[], Examples] | None, imagenet: bool
    ) -> None:
        self._stated, self._training, self._imagenet = stated, training, imagenet

    def class_id(self, number: int, name: str, where: str) -> str:
        ids = self._ids
        if ids is None and not self._training and _IMAGENET_NAME.match(name):
            ids = _imagenet_ids()
        if number < 0:
            raise UserError(f"{where}: the label is {number}, as in a test split. Leave it out.")
        if ids is None:
            return f"{number:03}"
        if number not in ids:
            raise UserError(
                f"{where}: the label {number} belongs to none of the {len(ids):,} known classes.\n"
                "Labels count from 0, and each needs training images."
            )
        return ids[number]

    @functools.cached_property
    def _ids(self) -> dict[int, str] | None:
        learned = _learn(self._training()) if self._training else None
        # A subset that is numbered afresh often lies beside the list of all 1,000 classes.
        if self._stated and not (learned and are_wordnet_ids(learned.values())):
            return dict(enumerate(self._stated))
        return learned or (_imagenet_ids() if self._imagenet else None)


@functools.cache
def _imagenet_ids() -> dict[int, str]:
    return dict(enumerate(imagenet_classes()))


def _learn(examples: Examples) -> dict[int, str] | None:
    """Each label's class, if folders or file names match the labels one to one."""
    ids: dict[int, str] = {}
    for path, number in examples:
        folder, _, name = path.rpartition("/")
        prefix = _IMAGENET_TRAIN_NAME.match(name)
        hint = prefix[1] if prefix else folder.rpartition("/")[2]
        if WORDNET_ID.fullmatch(hint.lower()):
            hint = hint.lower()
        if not hint or ids.setdefault(number, hint) != hint:
            return None
        if number == 999 and hint == _imagenet_ids()[999]:  # no subset counts this far
            break
    if ids and ids.items() <= _imagenet_ids().items():
        return _imagenet_ids()
    return ids if len(set(ids.values())) == len(ids) else None
