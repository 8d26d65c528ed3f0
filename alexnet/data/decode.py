"""From a file's bytes to the square that the paper trains on (section 2)."""

import functools
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from alexnet.data.file_types import NO_PHOTOGRAPHS
from alexnet.data.fingerprint import Fingerprint
from alexnet.errors import UserError

Pixels = NDArray[np.uint8]

DEFAULT_MAX_PIXELS = 120_000_000


def configure_pillow() -> None:
    """Process-wide, so the commands call this and `import alexnet` does not."""
    # `max_pixels` takes the place of Pillow's limit, which could not be raised for one call.
    Image.MAX_IMAGE_PIXELS = None
    # ImageNet has files with broken EXIF, whose pixels are fine.
    warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


class UnreadableImageError(UserError):
    def __init__(self, name: object, cause: str) -> None:
        super().__init__(f"{name}: {cause}")


def list_images(folder: Path) -> list[Path]:
    return sorted(map(Path, Fingerprint().images(folder)))


def read_image(
    path: Path, size: int, *, exif_rotation: bool, max_pixels: int = DEFAULT_MAX_PIXELS
) -> Pixels:
    """The short side scaled to `size`, and the centre cut out."""
    content = _read_bytes(path)
    return decode(content, str(path), size, exif_rotation=exif_rotation, max_pixels=max_pixels)


def decode(content: bytes, name: str, size: int, *, exif_rotation: bool, max_pixels: int) -> Pixels:
    with _opened(content, name, max_pixels) as image:
        # A large JPEG decodes faster at a fraction of its size. Twice the target hides the loss.
        image.draft(None, (2 * size, 2 * size))
        return np.array(central_square(load_rgb(image, exif_rotation), size))


def read_whole(path: Path, exif_rotation: bool) -> Image.Image:
    with _opened(_read_bytes(path), str(path), DEFAULT_MAX_PIXELS) as image:
        return load_rgb(image, exif_rotation)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(path, error.strerror or str(error)) from error


def load_rgb(image: Image.Image, exif_rotation: bool) -> Image.Image:
    image.load()
    if exif_rotation:
        with suppress(Exception):  # broken EXIF says nothing about the rotation
            ImageOps.exif_transpose(image, in_place=True)
    return _to_rgb(image)


@contextmanager
def _opened(content: bytes, name: str, max_pixels: int) -> Iterator[Image.Image]:
    if not content:
        raise UnreadableImageError(name, "the file is empty")
    try:
        image = _open(io.BytesIO(content))
        if image.width * image.height > max_pixels:
            raise ValueError(
                f"{image.width}×{image.height} pixels is past the limit of {max_pixels:,}"
            )
        yield image
    except UnidentifiedImageError:
        raise UnreadableImageError(name, "not an image in a known format") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise UnreadableImageError(name, str(error) or type(error).__name__) from error


def _open(file: BinaryIO) -> Image.Image:
    """By content, among the formats of photographs: Pillow would hand EPS to another program."""
    return Image.open(file, formats=_formats())


@functools.cache
def _formats() -> list[str]:
    known = set(Image.registered_extensions().values()) & set(Image.OPEN) - set(NO_PHOTOGRAPHS)
    # The common ones first: some of the others have no signature, and would try anything.
    common = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
    return [each for each in common if each in known] + sorted(known - set(common))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda value: value * 255)
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def central_square(image: Image.Image, size: int) -> Image.Image:
    """torchvision's `Resize` and `CenterCrop`, without scaling the part that is cut away."""

    def span(side: int) -> tuple[float, float]:
        scaled = size * side // min(image.size)
        start = round((scaled - size) / 2)
        return start * side / scaled, (start + size) * side / scaled

    (left, right), (top, bottom) = map(span, image.size)
    return image.resize((size, size), Image.Resampling.BILINEAR, (left, top, right, bottom))
