"""What people call the two splits."""

import re

_NAMES = {
    "train": re.compile(r"(ilsvrc2012_img_)?train(ing)?", re.I),
    "val": re.compile(r"(ilsvrc2012_img_)?val(id|idation)?", re.I),
}


def split_named(name: str) -> str | None:
    """For the name of a folder, or of a file without its ending."""
    return next((split for split, names in _NAMES.items() if names.fullmatch(name)), None)


def split_mentioned(name: str) -> str | None:
    """For a shard, such as imagenet1k-validation-07.tar."""
    return next(filter(None, map(split_named, reversed(re.findall("[A-Za-z]+", name)))), None)
