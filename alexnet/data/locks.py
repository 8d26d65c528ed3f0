"""One writer at a time in the cache, among the jobs of a sweep and the ranks of a node."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from alexnet.errors import UserError

logger = logging.getLogger(__name__)


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Wait as long as it takes. The system releases the lock of a process that is killed."""
    lock = FileLock(f"{target}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        logger.info(f"Waiting for another process, which is preparing {target}.")
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"Cannot write to {target.parent}: {error.strerror or error}.\n"
            "Set data.cache_dir, or the variable ALEXNET_CACHE, to a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()
