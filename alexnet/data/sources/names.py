"""What the name of a file, a folder or a class says, and the forms in which names are compared."""

import functools
import re
import unicodedata

from alexnet.data.file_types import has_image_ending

_WORDNET_ID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)", re.I)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FILLER = "set|data|dataset|images?|imgs?|pics|pictures|photos|files|split|part|jpe?gs?|png"
_SPLITS = {
    "train": re.compile(f"(train|training|trn|trainval)({_FILLER})?"),
    "val": re.compile(
        f"(val|vali|valid|validation|validate|dev|eval|evaluation|h[eo]ldout)({_FILLER})?"
    ),
    "test": re.compile(f"(test|testing)({_FILLER})?"),
}
_FILLER_WORD = re.compile(f"{_FILLER}|ilsvrc|imagenet|of|[a-z]")
_USUAL_NAME = re.compile(r"(ilsvrc2012_img_)?(train(ing)?|val(id|idation)?)|test", re.I)
_PART = re.compile(
    r"(images?|imgs?|jpegimages|data)([-_. ]?\d+)?"
    r"|(.*[-_. ])?(part|shard|chunk|batch)[-_. ]?\d+([-_ ]of[-_ ]\d+)?",
    re.I,
)
_CLASS_WORDS = re.compile(
    r"label|class|categor|target|breed|species|kind|synset|wnid|wordnet|truth|gt$|y$|cls"
)
_NO_CLASS_WORDS = {
    *("width", "height", "w", "h", "x", "size", "bytes", "date", "time", "md", "sha", "hash"),
    *("fold", "kfold", "score", "confidence", "weight", "caption", "unnamed", "split", "partition"),
    *("url", "license", "copyright", "author", "photographer", "owner"),
}
# What people and their programs keep beside their classes.
_WORKING_WORDS = re.compile(
    r"thumb(nail)?s|outputs?|results|runs|checkpoints|te?mp|cache|backup|venv"
    r"|un(labell?ed|sorted)|val|validation|test|testing"
)


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems store the two as one."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Without what saving a table may change: letter case, and the zeros before a number."""
    name = composed(name).casefold()
    return (name.lstrip("0") or "0") if is_number(name) else name


def class_key(name: str) -> str:
    return re.sub(r"[-_\s]+", " ", folded(name))


def stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_ending(name) else name


def image_key(name: str) -> str:
    """Tables give a file's name with its ending, with another one, or with none."""
    return folded(stem(name))


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def wordnet_id_in(name: str) -> str | None:
    found = _WORDNET_ID.findall(name)
    return found[0].lower() if found and found[0] == found[-1] else None


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(4096)
def splits_in(name: str) -> frozenset[str]:
    return frozenset(e for word in words(name) for e in _SPLITS if _SPLITS[e].fullmatch(word))


def split_in(name: str) -> str | None:
    """The one split that a name mentions, as `seg_train` and `imagenet1k-validation-07` do."""
    found = splits_in(name)
    if found == {"train", "val"}:
        return "train"
    return min(found) if len(found) == 1 else None


def shape(name: str) -> str:
    """The same for the parts of one thing, which differ in a number or a single letter."""
    return re.sub(r"\d+(-of-\d+-[0-9a-f]{16})?|(?<=[-_. ])[a-z]$", "#", name.lower())


def other_words(name: str) -> list[str]:
    """What a name says beside its split. `bullet train` says more, and `training_set` does not."""
    known = (_FILLER_WORD, *_SPLITS.values())
    return [word for word in words(name) if not any(each.fullmatch(word) for each in known)]


def is_usual_split_name(name: str) -> bool:
    return bool(_USUAL_NAME.fullmatch(name))


def is_part_name(name: str) -> bool:
    """Such a folder only holds images together, and says nothing about their class."""
    return bool(_PART.fullmatch(name))


def is_working_name(name: str) -> bool:
    """Such as `outputs` or `val_old`. `test tube` says more, and `valid` may face `invalid`."""
    said = [word for word in words(name) if not _FILLER_WORD.fullmatch(word)]
    said = [word for word in said if word not in ("old", "new", "copy")]
    return name.isascii() and bool(said) and all(map(_WORKING_WORDS.fullmatch, said))


def names_a_class(header: str) -> bool:
    return any(map(_CLASS_WORDS.match, words(header))) and not names_no_class(header)


def names_no_class(header: str) -> bool:
    return not _NO_CLASS_WORDS.isdisjoint(words(header))
