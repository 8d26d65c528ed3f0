"""The images that people hand to a trained net: files, open images, arrays and data sets."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from alexnet.data.decode import (
    DEFAULT_MAX_PIXELS,
    UnreadableImageError,
    central_square,
    decode,
    list_images,
    load_rgb,
    read_bytes,
)
from alexnet.errors import UserError, require
from alexnet.model.config import ModelConfig
from alexnet.system.console import one_line, progress
from alexnet.system.machine import usable_cores
from alexnet.system.threads import map_ahead

AnyImage = str | Path | BinaryIO | Image.Image | NDArray[np.uint8] | Tensor


def find_images(name: str) -> list[Path]:
    """An image, those in a folder, or those that a .txt file lists, in its order."""
    source = Path(name).expanduser()
    require(source.exists(), f"There is no file or folder at {source}.")
    if source.is_dir():
        paths = list_images(source)
    else:
        paths = _listed_images(source) if source.suffix.lower() == ".txt" else [source]
    require(paths, f"There are no images under {source}.")
    return paths


def _listed_images(file: Path) -> list[Path]:
    """A relative path starts at the list's folder, or else at the current one."""
    text = file.read_text("utf-8-sig", "surrogateescape")  # file names need not be valid Unicode
    require("\0" not in text, f"{file} is not UTF-8 text. Save it as that.")
    paths = []
    for number, line in enumerate(text.split("\n"), start=1):
        if name := os.path.expanduser(line.strip().strip('"')):  # noqa: PTH111 (Path's may raise)
            found = next(filter(os.path.isfile, (file.parent / name, Path(name))), None)
            if not found:
                raise UserError(
                    f"Line {number} of {file} names no file: {one_line(line[:200])}\n"
                    "Give a path on each line, and nothing else."
                )
            paths.append(found)
    return paths


def read_files(
    paths: Sequence[Path], config: ModelConfig, exif_rotation: bool, size: int, activity: str
) -> Iterator[tuple[list[Path], Tensor, dict[Path, UnreadableImageError]]]:
    """For each `size` files: the readable ones, their pixels, and the failures."""

    def read(path: Path) -> Tensor | UnreadableImageError:
        try:
            return read_square(path, config, exif_rotation)
        except UnreadableImageError as error:
            return error

    with (
        progress(activity, len(paths)) as bar,
        closing(map_ahead(read, paths, usable_cores())) as results,
    ):
        for start in range(0, len(paths), size):
            batch = list(zip(paths[start : start + size], results, strict=False))
            failures = {path: each for path, each in batch if not isinstance(each, Tensor)}
            pixels = [each for _, each in batch if isinstance(each, Tensor)]
            readable = [path for path, each in batch if isinstance(each, Tensor)]
            yield readable, torch.stack(pixels or [torch.empty(0)]), failures
            bar.advance(len(batch))


def is_one_image(images: object) -> bool:
    if isinstance(images, Tensor | np.ndarray):
        return images.ndim != 4
    return (
        isinstance(images, str | bytes)
        or hasattr(images, "read")
        or not isinstance(images, Iterable)
    )


def read_square(image: AnyImage, config: ModelConfig, exif_rotation: bool) -> Tensor:
    """The central square as uint8 pixels, H×W×3. Every form of one image gives the same."""
    square = central_square(_as_rgb(image, exif_rotation), config.image_size)
    return torch.from_numpy(np.array(square))


def _as_rgb(image: Any, exif_rotation: bool) -> Image.Image:
    if isinstance(image, Tensor | np.ndarray):
        image = _from_array(image)
    if isinstance(image, Image.Image):
        try:
            return load_rgb(image, exif_rotation)
        except (OSError, ValueError) as error:
            raise UnreadableImageError("The image", str(error)) from error
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        content, name = read_bytes(path), str(path)
    else:
        require(
            hasattr(image, "read") and isinstance(image.read(0), bytes),
            "An image must be a path, a file that is open in binary mode, a PIL image or a uint8 "
            f"array. This is a {type(image).__name__}.",
        )
        if image.seekable():
            image.seek(0)
        content, name = image.read(), "The image"
    return decode(content, name, exif_rotation=exif_rotation, max_pixels=DEFAULT_MAX_PIXELS)


def _from_array(array: Tensor | NDArray[Any]) -> Image.Image:
    """Each library has its own order of axes. Floats are refused, since their range is unknown."""
    is_uint8, pixels = array.dtype in (np.uint8, torch.uint8), array
    if isinstance(pixels, Tensor) and is_uint8:
        pixels = (pixels.permute(1, 2, 0) if pixels.ndim == 3 else pixels).cpu().numpy()
    require(
        is_uint8 and pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,), (4,)),
        "An image must be a uint8 NumPy array, H×W×3, or a uint8 tensor, 3×H×W, with RGB values "
        f"from 0 to 255. This one is {array.dtype}, {'×'.join(map(str, array.shape))}.",
    )
    return Image.fromarray(np.asarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
