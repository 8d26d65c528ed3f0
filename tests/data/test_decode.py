import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile
from torchvision.transforms import functional

from alexnet.data.decode import (
    DEFAULT_MAX_PIXELS,
    UnreadableImageError,
    central_square,
    decode,
    list_images,
    read_bytes,
)
from alexnet.errors import UserError
from tests.data.forms import encode, noise, photographs, write

RED = Image.new("RGB", (20, 30), (200, 30, 30))


def read_image(path, size, exif_rotation, max_pixels=DEFAULT_MAX_PIXELS):
    image = decode(read_bytes(path), str(path), exif_rotation=exif_rotation, max_pixels=max_pixels)
    return np.asarray(central_square(image, size))


def _rotated_photo(grey):
    """Stored with its white half on the left, and shown with it on top."""
    image, exif = Image.new("L", (32, 32), grey), Image.Exif()
    image.paste(255, (0, 0, 16, 32))
    exif[0x0112] = 6
    return encode(image, "JPEG", exif=exif)


@given(st.integers(3, 60), st.integers(3, 60), st.integers(2, 40))
def test_scaling_and_cropping_are_torchvisions(height, width, size):
    image = noise(0, height, width)
    expected = np.asarray(functional.center_crop(functional.resize(image, size), size))
    found = np.asarray(central_square(image, size))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        pytest.param(encode(RED.convert("CMYK"), "JPEG"), (200, 30, 30), id="cmyk"),
        pytest.param(encode(RED, "PNG"), (200, 30, 30), id="png"),
        pytest.param(encode(RED, "WEBP", lossless=True), (200, 30, 30), id="webp"),
        pytest.param(encode(RED.quantize(), "PNG"), (200, 30, 30), id="palette"),
        pytest.param(encode(RED.quantize(), "PNG", transparency=0), (255,) * 3, id="clear"),
        pytest.param(
            encode(Image.new("RGBA", (9, 9), (0, 0, 0, 128)), "PNG"), (127,) * 3, id="alpha"
        ),
        pytest.param(
            encode(Image.new("RGBA", (9, 9), (255, 255, 255, 128)), "PNG"), (128,) * 3, id="white"
        ),
        pytest.param(encode(Image.new("L", (9, 9), 90), "JPEG"), (90,) * 3, id="grey"),
        pytest.param(encode(Image.new("I;16", (9, 9), 90 * 257), "PNG"), (90,) * 3, id="16-bit"),
        pytest.param(encode(Image.new("F", (9, 9), 0.5), "TIFF"), (127,) * 3, id="float"),
        pytest.param(encode(RED, "JPEG", exif=b"Exif\0\0II*\0\xff"), (200, 30, 30), id="bad exif"),
    ],
)
def test_odd_images_are_decoded_by_content(content, colour, tmp_path):
    pixels = read_image(write(tmp_path / "a.JPEG", content), 8, exif_rotation=True)
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    assert np.abs(pixels - np.array(colour)).max() <= 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"<html>", "not an image"), (encode(noise(0), "JPEG")[:-200], "truncated")],
    ids=["empty", "html", "truncated"],
)
def test_an_unreadable_image_names_its_cause(content, cause, tmp_path):
    with pytest.raises(UnreadableImageError, match=rf"a\.jpg: .*{cause}"):
        read_image(write(tmp_path / "a.jpg", content), 8, exif_rotation=False)


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    path = write(tmp_path / "huge.png", encode(RED, "PNG"))
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    with pytest.raises(UnreadableImageError, match=r"huge\.png: 20×30 pixels is past the limit"):
        read_image(path, 8, exif_rotation=False, max_pixels=599)


def test_images_are_listed_without_litter(tmp_path):
    images = [
        write(tmp_path / name, encode(RED, "JPEG")) for name in ("A.JPG", "b/c.png", "scraped")
    ]
    for ignored in ("._A.JPG", ".hidden/a.jpg", "Thumbs.db", "README", "b/c.xml"):
        write(tmp_path / ignored, "ignored")
    assert list_images(tmp_path) == images


@pytest.mark.parametrize(
    ("classes", "key", "rotated"),
    [
        (["cat", "dog"], None, True),
        (["cat", "dog"], False, False),
        (["n01440764", "n01443537"], None, False),
        (["n01440764", "n01443537"], True, True),
    ],
)
def test_exif_rotation_is_for_users_own_photos(classes, key, rotated, tmp_path, open_data):
    for n, class_id in enumerate(classes * 2):
        write(tmp_path / "photos" / class_id / f"{n}.jpg", _rotated_photo(9 * n))
    pixels = open_data(tmp_path / "photos", exif_rotation=key).train.read(0)
    assert (pixels[0, -1, 0] > 128, pixels[-1, 0, 0] > 128) == (rotated, not rotated)


def test_unreadable_training_images_are_skipped_up_to_a_share(folders, open_data, log):
    whole = open_data(folders)
    write(folders / "train/n01440764/empty.JPEG", b"")
    data = open_data(folders)
    assert data.identity == whole.identity
    assert data.statistics.mean.equal(whole.statistics.mean)
    assert data.skipped == [f"{folders}/train/n01440764/empty.JPEG: the file is empty"]
    assert (data.folder / "skipped.txt").read_text().splitlines() == data.skipped
    assert "1 unreadable skipped" in data.description
    assert "skipped.txt" in log.text
    with pytest.raises(UserError, match=r"1 of 25 training images.*data\.max_unreadable=0\.01"):
        open_data(folders, max_unreadable=0.01)

    write(folders / "train/n01440764/page.JPEG", "<html>")
    with pytest.raises(UserError, match=r"(?s)2 of 26 training images.*page\.JPEG"):
        open_data(folders)
    assert len(open_data(folders, max_unreadable=0.1).skipped) == 2


def test_an_unreadable_validation_image_is_dropped_only_on_request(folders, open_data, log):
    write(folders / "val/n01440764/empty.JPEG", b"")
    refusal = r"(?s)empty\.JPEG: the file is empty.*skip_unreadable_val=true"
    with pytest.raises(UserError, match=refusal):
        open_data(folders)
    assert len(open_data(folders, skip_unreadable_val=True).val) == len(photographs("val"))
    assert "1 validation images" in log.text
    with pytest.raises(UserError, match=refusal):  # a finished pack does not hide it
        open_data(folders)


def test_a_class_without_a_readable_image_stops_the_run(folders, open_data):
    write(folders / "train/cat/large.png", encode(noise(0, 40, 40), "PNG"))
    with pytest.raises(UserError, match="No training image of cat"):
        open_data(folders, max_pixels=1000)


@pytest.mark.parametrize(
    ("kind", "low", "high", "expected"),
    [
        ("uint16", 0, 65535, (0, 255)),
        ("uint16", 0, 32768, (0, 128)),
        ("uint16", 0, 4095, (0, 255)),
        ("uint16", 290, 700, (106, 255)),
        ("int32", -1000, 3000, (0, 255)),
        ("int32", 0, 10**6, (0, 255)),
        ("float32", 0, 0.5, (0, 127)),
        ("float32", 0, 0.01, (0, 255)),
        ("float32", -3, 3, (0, 255)),
        ("float32", 0, 200, (0, 200)),
    ],
)
def test_a_deep_image_is_stretched_only_if_it_must_be(kind, low, high, expected, tmp_path):
    ramp = Image.fromarray(np.linspace(low, high, 64).reshape(8, 8).astype(kind))
    pixels = read_image(write(tmp_path / "a.tif", encode(ramp, "TIFF")), 8, exif_rotation=True)
    assert (pixels.min(), pixels.max(), len(np.unique(pixels))) == (*expected, 64)


def test_16_bit_colours_that_would_be_black_are_refused(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header, row = struct.pack(">2I5B", 1, 1, 16, 2, 0, 0, 0), struct.pack(">B3H", 0, 700, 900, 300)
    chunks = map(chunk, (b"IHDR" + header, b"IDAT" + zlib.compress(row), b"IEND"))
    path = write(tmp_path / "a.png", b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    with pytest.raises(UnreadableImageError, match="16-bit colours"):
        read_image(path, 1, exif_rotation=True)


def test_a_jpeg_pack_keeps_the_colours_of_validation_images(folders, open_data):
    raw, jpeg = (open_data(folders, storage=each).val for each in ("raw", "jpeg"))
    assert max(np.abs(raw.read(n).astype(int) - jpeg.read(n)).max() for n in range(9)) <= 4
