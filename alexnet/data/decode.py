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
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from alexnet.data.names import NO_PHOTOGRAPHS, is_ignored, is_image
from alexnet.errors import UserError

Pixels = NDArray[np.uint8]

DEFAULT_MAX_PIXELS = 120_000_000

_LONGEST_SCALED = 20  # the aspect ratio beyond which only an image's centre is scaled
_NEARLY_BLACK = 64  # for the brightest pixel, of 255
_NEARLY_WHITE = 224  # for the mean of a drawing, which a white ground would hide


def configure_pillow() -> None:
    """Process-wide, so the commands call this and `import alexnet` does not."""
    # `max_pixels` takes the place of Pillow's limit, which could not be raised for one call.
    Image.MAX_IMAGE_PIXELS = None
    # ImageNet has files with broken EXIF, whose pixels are fine.
    warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


class UnreadableImageError(UserError):
    def __init__(self, name: object, cause: str) -> None:
        super().__init__(f"{name}: {cause}")


def list_images(folder: Path, _above: tuple[Path, ...] = ()) -> list[Path]:
    """The images at any depth, through symbolic links but not round a loop."""
    if (real := folder.resolve()) in _above:
        return []
    found = []
    for child in sorted(each for each in folder.iterdir() if not is_ignored(each.name)):
        found += (
            list_images(child, (*_above, real)) if child.is_dir() else [child] * is_image(child)
        )
    return found


def decode(
    content: bytes, name: str, *, exif_rotation: bool, max_pixels: int, draft: int | None = None
) -> Image.Image:
    """With `draft`, a JPEG may shrink to that many pixels a side as it is decoded."""
    with _opened(content, name, max_pixels) as image:
        if draft:
            image.draft(None, (draft, draft))
        return load_rgb(image, exif_rotation)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(path, error.strerror or str(error)) from error


def load_rgb(image: Image.Image, exif_rotation: bool) -> Image.Image:
    """Leaves the image that it is given as it is."""
    has_16_bits = image.mode == "RGB" and ";16" in str(getattr(image, "tile", ""))
    image.load()
    if has_16_bits and np.asarray(image).max() < _NEARLY_BLACK / 4:  # Pillow drops the low bits
        raise ValueError("its 16-bit colours use so little of their range that it would be black")
    if exif_rotation:
        with suppress(Exception):  # broken EXIF says nothing about the rotation
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            image = image if is_upright else ImageOps.exif_transpose(image)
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


def _to_8_bits(values: NDArray[np.generic]) -> Pixels:
    """Integers run to 65,535, and floats to 1 or else to 255.

    An image that exceeds its range, or would be nearly black in it, is stretched instead: its
    brightest pixel becomes white, and its darkest one black if that is negative.
    """
    numbers = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = min(numbers.min(), 0), numbers.max()
    factor = 1 / 256 if values.dtype.kind != "f" else 255 if high <= 1 else 1
    if low < high and (low * factor <= -1 or not _NEARLY_BLACK <= high * factor < 256):
        numbers, factor = numbers - low, 256 / (high - low)
    return (numbers * factor).clip(0, 255).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # grey, which `convert` would clip
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:  # what lies under transparent pixels is arbitrary
        image = image.convert("RGBA")
        visible = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
        ground = "black" if visible.count[0] and visible.mean[0] > _NEARLY_WHITE else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def central_square(image: Image.Image, size: int) -> Image.Image:
    """torchvision's `Resize` and `CenterCrop`."""
    if max(image.size) <= _LONGEST_SCALED * (short := min(image.size)):
        scaled = size * image.width // short, size * image.height // short
        image = image.resize(scaled, Image.Resampling.BILINEAR)
    return scaled_centre(image, size)


def scaled_centre(image: Image.Image, size: int) -> Image.Image:
    """The same without scaling the part that is cut away, which rounds a few pixels otherwise."""

    def span(side: int) -> tuple[float, float]:
        scaled = size * side // min(image.size)
        start = round((scaled - size) / 2)
        return start * side / scaled, (start + size) * side / scaled

    (left, right), (top, bottom) = map(span, image.size)
    return image.resize((size, size), Image.Resampling.BILINEAR, (left, top, right, bottom))
