"""Fetching a data set into the cache, with torchvision."""

import logging
import shlex
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from alexnet.data.config import DataConfig
from alexnet.data.published import published_set
from alexnet.data.sources.torchvision_sets import cause_of, open_split, split_names
from alexnet.errors import UserError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30


def download_path(config: DataConfig) -> Path:
    name = (Path(urlsplit(config.url).path).name or "archive.tgz") if config.url else config.name
    return config.cache_folder / "downloads" / name


def download(config: DataConfig) -> None:
    """Make sure that the data set is at `download_path`. The caller holds that path's lock."""
    from torchvision.datasets.utils import download_url  # slow to import

    path = download_path(config)
    if not path.exists():
        logger.info(f"Downloading {config.url or config.name} to {path}.")
    if published := published_set(config.name):
        # By way of a draft, since torchvision takes a half unpacked set for a whole one.
        shutil.rmtree(draft := Path(f"{path}.partial"), ignore_errors=True)
        place, splits = path if path.exists() else draft, split_names(published, config)
        with _explained(published.name, "Fetch it where there is a connection"):
            for split in splits.values():
                open_split(published, place, split, config, None)
        place.rename(path)
    else:
        by_hand = f"Fetch it where there is a connection, and save it as {shlex.quote(str(path))}"
        with _explained(config.url, by_hand):
            download_url(config.url, path.parent, path.name, str(config.md5).lower())


@contextmanager
def _explained(what: str | None, remedy: str) -> Iterator[None]:
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision sets none
    try:
        yield
    except Exception as error:  # torchvision, and the libraries under it, raise many kinds
        raise UserError(
            f"Cannot download {what}: {cause_of(error)}.\n{remedy}. data.root may name a copy, "
            "and data=synthetic needs no download."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
