"""Fetching a data set's archive into the cache, where it is read without being unpacked."""

import hashlib
import logging
import shlex
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from alexnet.console import progress
from alexnet.data.config import DataConfig
from alexnet.data.locks import exclusive
from alexnet.errors import UserError, require
from alexnet.files import atomic_write

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30


def download_path(config: DataConfig) -> Path:
    name = (Path(urlsplit(config.url).path).name or "archive.tgz") if config.url else config.name
    return config.cache_folder / "downloads" / name


def download(config: DataConfig) -> None:
    """Make sure that the archive is in the cache, with the right checksum."""
    assert config.url and config.md5
    path, expected = download_path(config), config.md5.lower()
    digest = hashlib.md5(usedforsecurity=False)
    with exclusive(path):
        if path.exists():
            with path.open("rb") as present:
                hashlib.file_digest(present, lambda: digest)
            require(
                digest.hexdigest() == expected,
                f"{path} has the MD5 checksum {digest.hexdigest()} instead of {expected}.\n"
                f"Delete it, and it is fetched again from {config.url}.",
            )
            return
        logger.info(f"Downloading {config.url} to {path}.")
        with atomic_write(path) as file:
            for block in _blocks(config.url, path):
                digest.update(block)
                file.write(block)
            require(
                digest.hexdigest() == expected,
                f"The download has the MD5 checksum {digest.hexdigest()} instead of {expected}, "
                f"so it was cut short or altered. Try again.\n{_by_hand(config.url, path)}",
            )


def _blocks(url: str, path: Path) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            total = int(response.headers.get("Content-Length", 0))
            with progress("Downloading", total >> 10, "KiB") as bar:
                while block := response.read(1 << 16):
                    yield block
                    bar.advance(len(block) >> 10 if total else 0)
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        raise UserError(f"Cannot download {url}: {reason}.\n{_by_hand(url, path)}") from error


def _by_hand(url: str, path: Path) -> str:
    return (
        f"Fetch {url} where there is a connection, and save it as {shlex.quote(str(path))}.\n"
        "Or point data.root at a copy, packed or unpacked. data=synthetic needs no download."
    )
