"""Generated images, so that a fresh machine trains without a download.

A class is a pattern in a pair of colours. Each pair serves several patterns, so colour alone does
not tell the class. Position, scale, phase, background and noise are random, and a mirrored or
cropped image stays in its class.

With `data.blend`, a second class shows through. Where it has more than half of an image no net can
be right, so the error settles at a floor, as it does on photographs.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from alexnet.data.config import DataConfig
from alexnet.data.decode import Pixels
from alexnet.data.sources.source import Entry, Source
from alexnet.errors import require
from alexnet.seeds import generator

VERSION = 1  # raise it when the images change, or packs of the old ones stay in use
MOST_IMAGES = 10_000_000

Plane = NDArray[np.float32]

# Each is positive where the first colour goes; x and y are in radians.
_PATTERNS: dict[str, Callable[[Plane, Plane], Plane]] = {
    "rows": lambda x, y: np.sin(y),
    "columns": lambda x, y: np.sin(x),
    "checks": lambda x, y: np.sin(x) * np.sin(y),
    "rings": lambda x, y: np.sin(np.hypot(x, y)),
    "plain": lambda x, y: 0 * x,
}
_COLOURS = {
    "red": (230, 30, 30),
    "yellow": (240, 220, 40),
    "blue": (30, 50, 220),
    "cyan": (60, 220, 230),
    "green": (20, 140, 40),
    "pink": (250, 160, 200),
    "black": (15, 15, 15),
    "white": (240, 240, 240),
    "purple": (110, 20, 160),
    "orange": (250, 140, 20),
    "brown": (110, 65, 25),
    "lime": (150, 250, 60),
    "navy": (10, 15, 100),
    "beige": (225, 200, 150),
    "teal": (0, 120, 125),
    "magenta": (240, 30, 230),
    "maroon": (110, 0, 30),
    "sky": (130, 180, 250),
    "olive": (125, 125, 10),
    "mint": (170, 250, 200),
    "grey": (110, 110, 110),
}


def synthetic_source(config: DataConfig) -> Source:
    assert config.train_per_class and config.val_per_class
    names = list(_COLOURS)
    neighbours = list(zip(names[::2], names[1::2], strict=False))
    pairs = dict.fromkeys([*neighbours, *itertools.combinations(names, 2)])
    available = [f"{first}-{second}-{pattern}" for first, second in pairs for pattern in _PATTERNS]
    listed = isinstance(config.classes, list)  # the catalogue picks them
    count = len(available) if listed else config.classes
    require(
        count <= len(available),
        f"data.classes={count} is more than the {len(available):,} synthetic classes.",
    )
    images = count * (config.train_per_class + config.val_per_class)
    require(
        images <= MOST_IMAGES and images * config.repeats <= 10 * MOST_IMAGES,
        f"data=synthetic draws at most {MOST_IMAGES:,} images, and repeats them to ten times that."
        "\nLower data.train_per_class, data.val_per_class or data.repeats.",
    )
    ending = f"-blend{config.blend}" if config.blend else ""  # an image is known by its name

    def entries(split: str, per_class: int) -> Iterator[Entry]:
        for class_id, number in itertools.product(available[:count], range(per_class)):
            name = f"synthetic-{split}-{class_id}-{number:06}{ending}"
            yield Entry(name, class_id=class_id)

    def draw(entry: Entry, size: int) -> Pixels:
        own = _draw(entry, size)
        if not config.blend:
            return own
        random = generator(0, "blend", *entry.name.encode())
        other = Entry(f"beside {entry.name}", class_id=random.choice(available[:count]))
        share = random.uniform(0, config.blend)
        return ((1 - share) * own + share * _draw(other, size)).astype(np.uint8)

    train = list(entries("train", config.train_per_class))
    val = list(entries("val", config.val_per_class))
    official = dict.fromkeys(("train", "val"), "synthetic")
    return Source("generated images", train, val, _names_as_bytes, draw, official=official)


def _names_as_bytes(entries: Iterable[Entry]) -> Iterator[bytes]:
    return (entry.name.encode() for entry in entries)


def _draw(entry: Entry, size: int) -> Pixels:
    first, second, pattern = entry.class_id.split("-")
    random = generator(0, "synthetic", *entry.name.encode())
    centre_x, centre_y, radius, frequency, phase_x, phase_y, tilt, brightness = random.uniform(
        (0.4, 0.4, 0.36, 45, -3, -3, -0.15, 0.8), (0.6, 0.6, 0.5, 65, 3, 3, 0.15, 1.0)
    ).tolist()
    axis = np.linspace(0, 1, size, dtype=np.float32)
    x, y = axis[None, :] - centre_x, axis[:, None] - centre_y
    wave = _PATTERNS[pattern](
        frequency * (x + tilt * y) + phase_x, frequency * (y - tilt * x) + phase_y
    )
    share = np.clip(0.5 + 2 * wave, 0, 1)

    def per_channel(values: object) -> Plane:
        return np.array(values, np.float32).reshape(3, 1, 1)

    disc = share * per_channel(_COLOURS[first]) + (1 - share) * per_channel(_COLOURS[second])
    background = per_channel(random.uniform(70, 180, 3))
    image = np.where(x * x + y * y < radius**2, brightness * disc, background)
    image += random.integers(-20, 21, image.shape, dtype=np.int8)
    return np.stack(list(image.clip(0, 255).astype(np.uint8)), axis=-1)
