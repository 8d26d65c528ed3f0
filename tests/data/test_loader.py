import io
import itertools
import json
import mmap
import os
import re
import threading
import zlib

import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from alexnet.data.loader import default_workers, load_batches
from alexnet.data.packs.pack import ROW, SIGNATURE
from alexnet.data.sampling import Crops
from alexnet.system import machine
from alexnet.training.reporting import loading_advice
from tests.data.forms import SIZE


def _crops(seed, images, count, size):
    random = np.random.default_rng(seed)
    top, left = random.integers(0, images.size - size + 1, (2, count))
    return Crops(
        random.integers(0, len(images), count), top, left, random.random(count) < 0.5, size
    )


def _one_by_one(images, crops):
    batch = np.empty((len(crops.indices), crops.size, crops.size, 3), np.uint8)
    for row, index in enumerate(crops.indices):
        crop = images.read(index)[crops.top[row] :, crops.left[row] :][: crops.size, : crops.size]
        batch[row] = crop[:, ::-1] if crops.mirror[row] else crop
    return batch


@pytest.mark.parametrize("storage", ["raw", "jpeg"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 50), max_size=8), st.integers(1, SIZE), st.integers(0, 3))
def test_batches_are_the_crops_asked_for(storage, folders, open_data, counts, size, workers):
    images = open_data(folders, storage=storage).train
    requests = [_crops(seed, images, count, size) for seed, count in enumerate(counts)]
    for batch, crops in zip(load_batches(images, requests, workers, False), requests, strict=True):
        assert batch.is_contiguous()
        np.testing.assert_array_equal(batch.numpy(), _one_by_one(images, crops), strict=True)


def test_requests_are_read_a_little_ahead_and_closing_stops_the_threads(folders, open_data):
    images, steps = open_data(folders).train, itertools.count()
    before = set(threading.enumerate())
    batches = load_batches(images, (_crops(step, images, 4, 8) for step in steps), 2, False)
    next(batches)
    assert 1 < next(steps) <= 4
    batches.close()
    assert set(threading.enumerate()) <= before


def test_a_failure_in_a_thread_reaches_the_caller(folders, open_data):
    images, one = open_data(folders).train, np.zeros(1, np.int64)
    with pytest.raises(IndexError):
        next(load_batches(images, [Crops(one + 99, one, one, one > 0, 8)], 2, False))


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="It needs to empty the page cache.")
def test_a_cold_pack_costs_little_more_than_the_images_asked_for(folders, open_data):
    pack = open_data(folders, size=512, storage="jpeg")
    images, chosen = pack.train, np.arange(1, len(pack.train), 8)
    corners = np.zeros_like(chosen)
    requests = [Crops(chosen, corners, corners, corners > 0, 512)]
    list(load_batches(images, requests, 2, False))  # The libraries' code comes from the disk too.
    images.records.base.obj.madvise(mmap.MADV_DONTNEED)  # The cache keeps a page that is mapped.
    with (pack.folder / "images.bin").open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = psutil.Process().io_counters().read_bytes
    list(load_batches(images, requests, 2, False))
    read = psutil.Process().io_counters().read_bytes - before
    if not read:
        pytest.skip("This file system does not count what it reads from a disk.")
    assert read <= 1.5 * images.rows["length"][chosen].sum()


def test_a_raw_pack_of_imagenets_size_is_read_to_its_end(folders, open_data):
    """252 GB, of which all but the last image is a hole in a sparse file."""
    small, count, length = open_data(folders, size=256), 1_281_167, 256 * 256 * 3
    last, folder = small.train.read(0), small.folder
    del small
    rows = np.zeros(count, ROW)
    rows["offset"], rows["length"] = np.arange(count) * length, length
    rows.tofile(folder / "index.bin")
    np.zeros(count, SIGNATURE).tofile(folder / "signatures.bin")
    with (folder / "images.bin").open("wb") as file:
        file.seek((count - 1) * length)
        file.write(last.tobytes())
    sizes = {"train_images": count, "val_images": 0, "images_bytes": count * length}
    sizes["index_crc"] = zlib.crc32(rows.tobytes())
    manifest = json.loads((folder / "pack.json").read_text())
    (folder / "pack.json").write_text(json.dumps(manifest | sizes))

    images, corner = open_data(folder, size=256).train, np.array([32])
    crops = Crops(np.array([count - 1]), corner, corner, np.array([True]), 224)
    batch = next(load_batches(images, [crops], 1, False))
    (folder / "images.bin").unlink()
    np.testing.assert_array_equal(batch[0], last[32:, :31:-1])


@pytest.mark.parametrize(
    ("storage", "memory", "advice"),
    [
        ("jpeg", 1.3, "the raw pack, of .* GB, would fit"),
        ("jpeg", 1.1, "^give the run more cores"),
        ("jpeg", 0.01, "local SSD$"),
        ("raw", 1.3, "^give the run more cores"),
        ("raw", 0.9, "data.storage=jpeg"),
    ],
)
def test_a_starved_run_is_told_of_the_pack_that_fits(
    storage, memory, advice, folders, open_data, tmp_path, monkeypatch
):
    """`memory` is a container's limit, in raw packs."""
    dataset, limit = open_data(folders, size=128, storage=storage), tmp_path / "memory.max"
    limit.write_text(f"{memory * (len(dataset.train) + len(dataset.val)) * 3 * 128**2:.0f}\n")
    monkeypatch.setattr(loading_advice, "CONTAINER_LIMIT", limit)
    assert re.search(advice, loading_advice.advise_on_loading(dataset, None))


@pytest.mark.parametrize(
    ("launcher", "stages", "workers"),
    [
        ({}, 1, 32),
        ({"LOCAL_WORLD_SIZE": "4"}, 1, 16),
        ({"LOCAL_WORLD_SIZE": "8"}, 2, 16),
        ({"SLURM_CPUS_PER_TASK": "6"}, 1, 6),
    ],
)
def test_workers_follow_the_cores_of_a_rank(
    launcher, stages, workers, folders, open_data, monkeypatch
):
    monkeypatch.setattr(machine, "usable_cores", lambda: 64)
    for name, value in (launcher | {"OMP_NUM_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    assert default_workers(open_data(folders, storage="jpeg").train, stages) == workers


def test_a_jpeg_pack_gives_pillow_s_pixels(folders, open_data):
    images = open_data(folders, size=67, storage="jpeg").train
    for index in range(len(images)):
        expected = Image.open(io.BytesIO(images._record(index)))
        np.testing.assert_array_equal(images.read(index), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_pinned(workers, folders, open_data):
    images = open_data(folders).train
    crops = _crops(0, images, 4, 8)
    batch = next(load_batches(images, [crops], workers, True))
    assert batch.is_pinned()
    np.testing.assert_array_equal(batch, _one_by_one(images, crops))
