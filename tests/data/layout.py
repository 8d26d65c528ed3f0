"""Small data sets from a pattern of paths, in which every image is known by its checksum."""

import itertools
import zlib

from tests.data.forms import encode, labelled, noise, write

WORDS = ("heron", "maple", "otter")
_SEEDS, _CHECKSUMS = itertools.count(), set()


def picture():
    """Two of these images can share a checksum, so the second is drawn again."""
    content = encode(noise(next(_SEEDS), 4, 4), "PNG")
    if zlib.crc32(content) in _CHECKSUMS:
        return picture()
    _CHECKSUMS.add(zlib.crc32(content))
    return content


def pictures(root, pattern, classes=WORDS, numbers=range(4)):
    """An image for each class {c} and number {n}. Returns each path's checksum and class."""
    paths = {pattern.format(c=c, n=n): c for c in classes for n in numbers}
    return {p: (zlib.crc32(write(root / p, picture()).read_bytes()), c) for p, c in paths.items()}


def lines(path, rows):
    return write(path, "".join(f"{row}\n" for row in rows))


def has(data, train, val=None):
    """Whether these are its images, with their classes. Without `val`, some are held out."""
    found = labelled(data, data.train), labelled(data, data.val)
    if val is None:
        return sorted(found[0] + found[1]) == sorted(train.values())
    return found == (sorted(train.values()), sorted(val.values()))
