"""Telling a photograph that was saved again, at another size or quality, from a look-alike."""

import hashlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from alexnet.data.decode import Pixels
from alexnet.data.packs.pack import Images
from alexnet.system.console import progress

# Saving again moves a sketch by about 2 grey levels in all, and seldom by over 10.
SKETCH_RADIUS = 16
CANDIDATES = 8  # the images with the nearest sketches, whose pixels are then compared
THUMBNAIL_SIDE = 32
# These limits pass nearly all of ImageNet's photographs after JPEG at quality 30, or at half the
# size. They stop one figure under other noise, and a stroke that has moved by a pixel.
MOST_CHANGE_OF_EDGES = 0.35  # as a share of their strength; unrelated images have 2
MOST_CHANGE_OF_GRAIN = 0.28  # the same for the typical slope between two pixels
MOST_MEAN_CHANGE = 10  # of 255


def digest(pixels: bytes) -> bytes:
    return hashlib.sha256(pixels).digest()[:8]


def sketch(pixels: Pixels) -> bytes:
    return Image.fromarray(pixels).convert("L").resize((4, 4), Image.Resampling.BOX).tobytes()


def find_originals(
    images: Images,
    signatures: NDArray[np.void] | None,
    trained: Images,
    trained_signatures: NDArray[np.void] | None,
) -> NDArray[np.int64]:
    """For each of `images`, the index of the same photograph in `trained`, or -1."""
    from scipy.spatial import KDTree  # slow to import

    side = min(THUMBNAIL_SIDE, images.size // 2, trained.size // 2)
    originals = np.full(len(images), -1)
    if side < 8:  # too few pixels to tell a copy from a look-alike
        return originals

    def thumbnail(split: Images, index: int) -> NDArray[np.float32]:
        image = Image.fromarray(split.read(index)).resize((side, side), Image.Resampling.BILINEAR)
        return np.asarray(image, np.float32)

    tree = KDTree(_sketches(trained, trained_signatures), balanced_tree=False)
    _, nearest = tree.query(
        _sketches(images, signatures), CANDIDATES, distance_upper_bound=SKETCH_RADIUS
    )
    for index in np.flatnonzero(nearest[:, 0] < len(trained)).tolist():
        ours, others = thumbnail(images, index), nearest[index][nearest[index] < len(trained)]
        same = (other for other in others if _are_one_photograph(ours, thumbnail(trained, other)))
        originals[index] = next(same, -1)
    return originals


def _sketches(images: Images, signatures: NDArray[np.void] | None) -> Pixels:
    if signatures is not None:
        return signatures["sketch"]
    drawn = bytearray()
    with progress("Looking for copies", len(images)) as bar:
        for index in range(len(images)):
            drawn += sketch(images.read(index))
            bar.advance()
    return np.frombuffer(drawn, np.uint8).reshape(len(images), -1)


def _are_one_photograph(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """Saving again changes every part a little. A look-alike has other edges, grain or spots."""

    def slopes(image: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate([abs(np.diff(image.mean(2), axis=n)).ravel() for n in (0, 1)])

    change, slope_changes = first - second, slopes(first - second)
    mean_change, own_slopes = np.abs(change).mean(), slopes((first + second) / 2)
    has_its_edges = np.linalg.norm(slope_changes) < MOST_CHANGE_OF_EDGES * np.linalg.norm(
        own_slopes
    )
    has_its_grain = np.median(slope_changes / (own_slopes + 2)) < MOST_CHANGE_OF_GRAIN
    has_no_new_spot = np.abs(change.mean(2)).max() <= 5 + 7 * mean_change
    return bool(
        mean_change <= MOST_MEAN_CHANGE and has_its_edges and has_its_grain and has_no_new_spot
    )
