"""What to do about a run that waits for its images."""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from alexnet.data.dataset import Dataset
from alexnet.data.loader import default_workers

CACHE_SHARE = 0.85  # of the memory, which the page cache can count on beside a run
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def advise_on_loading(dataset: Dataset, workers: int | None) -> str:
    images, room = dataset.train, CACHE_SHARE * _memory_bytes()
    raw = (len(images) + len(dataset.val)) * 3 * images.size**2
    remedies = []
    if workers is not None and workers < default_workers(images):
        remedies.append(f"raise data.workers to {default_workers(images)}")
    if len(images.records) > room:
        remedies.append("the pack does not fit in memory, so put data.cache_dir on a local SSD")
        if dataset.storage == "raw":
            remedies.append("or start a new run with data.storage=jpeg, a seventh of the size")
    elif dataset.storage == "jpeg" and raw <= min(room, shutil.disk_usage(dataset.folder).free):
        remedies.append(
            f"the raw pack, of {raw / 1e9:.3g} GB, would fit in memory and needs no decoding: "
            "start a new run with data.storage=raw"
        )
    return "; ".join(remedies) or "give the run more cores, and data.cache_dir a local SSD"


def _memory_bytes() -> int:
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # no container, or no limit
        return min(total, int(CONTAINER_LIMIT.read_text()))
    return total
