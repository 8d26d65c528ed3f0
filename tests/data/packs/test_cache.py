import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from alexnet.config import cli
from alexnet.data.packs import packing
from alexnet.errors import UserError
from tests.data.forms import SIZE, contents, photographs, write

FIXTURES = Path(__file__).parents[2] / "fixtures"

# The real command, which saves after every task and gets a signal as it appends its 20th image.
_DIE_MIDWAY = """
import os, runpy, signal, sys
from alexnet.data.packs import packing
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
packing.SECONDS_BETWEEN_SAVES, append, number = 0, packing.Draft._append, int(sys.argv.pop(1))
def dying(self, record, images, rows):
    append(self, record, images, rows)
    if self._state.done == 20:
        images.flush()
        os.kill(os.getpid(), number)
packing.Draft._append = dying
runpy.run_module("alexnet.prepare", run_name="__main__")
"""


def _arguments(root, cache):
    paths = [cli.override("data.root", root), cli.override("data.cache_dir", cache)]
    return ["data=folder", f"model.image_size={SIZE}", f"model.crop_size={SIZE}", *paths]


def _flip_a_byte(path, position):
    """Size and time stay, so only a full check can tell."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_prepare_takes_the_arguments_of_train(folders, cache, run_command, open_data, log):
    arguments = ["experiment=tiny", "data=folder", f"data.root={folders}", "train.epochs=1"]
    result = run_command("prepare", *arguments, f"data.cache_dir={cache}")
    assert "3 classes, 24 training and 9 validation images, raw pack at 112" in result.stdout
    assert str(open_data(folders, size=112).folder) in result.stdout
    assert "Preparing" not in log.text


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_preparing_resumes_after_a_signal(number, folders, cache, tmp_path, open_data, log):
    command = [sys.executable, "-c", _DIE_MIDWAY, str(int(number)), *_arguments(folders, cache)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode in (-signal.SIGKILL, 130), result.stderr
    assert "Traceback" not in result.stderr
    resumed = open_data(folders)
    assert "Resuming after 16 images" in log.text
    whole = open_data(folders, cache_dir=tmp_path / "other")
    for name in ("images.bin", "index.bin", "pack.json"):
        assert (resumed.folder / name).read_bytes() == (whole.folder / name).read_bytes()
    assert all(map(torch.equal, vars(resumed.statistics).values(), vars(whole.statistics).values()))


def test_a_draft_of_another_listing_is_not_resumed(folders, open_data):
    broken = write(folders / "val/n01440764/broken.JPEG", b"")
    with pytest.raises(UserError, match="cannot be read"):
        open_data(folders)
    write(broken, photographs("val")[0].content)
    assert len(open_data(folders).val) == 10


def test_jobs_that_start_together_prepare_once(folders, cache, run_command):
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(run_command, "prepare", *_arguments(folders, cache)) for _ in range(3)]
    results = [job.result() for job in jobs]
    assert len({result.stdout for result in results}) == 1
    assert sum("Preparing 33 images" in result.stderr for result in results) == 1


def test_callers_that_meet_at_the_lock_prepare_once(folders, open_data, log):
    open_data(folders, size=4)  # composing the config is not thread-safe
    log.clear()
    with ThreadPoolExecutor(4) as pool:
        assert len({data.folder for data in pool.map(open_data, [folders] * 4)}) == 1
    assert log.text.count("Preparing 33 images") == 1


def test_a_changed_source_is_noticed_and_an_ignored_file_is_not(folders, open_data, log):
    first = open_data(folders)
    pixels = contents(first.train)
    log.clear()
    open_data(folders)
    assert not log.messages  # the plan is printed once
    write(folders / "train/.DS_Store", "ignored")
    open_data(folders)
    assert "Preparing" not in log.text

    next((folders / "train/n01440764").iterdir()).unlink()
    assert len(open_data(folders).train) == 23
    assert "have changed" in log.text
    assert contents(first.train) == pixels  # a run that is under way keeps its images


def test_a_full_check_sees_what_the_cheap_one_cannot(folders, open_data, log):
    first = open_data(folders)
    log.clear()
    assert open_data(folders, verify=True).identity == first.identity
    assert "Preparing" not in log.text
    _flip_a_byte(next((folders / "val/n01440764").iterdir()), 15)
    assert open_data(folders).identity == first.identity
    changed = open_data(folders, verify=True)
    assert changed.identity != first.identity

    expected = contents(changed.val)
    _flip_a_byte(changed.folder / "images.bin", 0)
    assert contents(open_data(folders, verify=True).val) == expected


def test_a_copied_pack_works_without_its_source(folders, cache, tmp_path, open_data):
    first, node = open_data(folders), tmp_path / "node"
    shutil.copytree(cache, node)
    shutil.rmtree(folders)
    assert contents(open_data(folders, cache_dir=node).train) == contents(first.train)
    folders.mkdir()  # a mount point without its disk
    assert len(open_data(folders, cache_dir=node, training=False, verify=True).val) == 9
    with pytest.raises(UserError, match=f"(?s)does not exist.*{first.folder.name}"):
        open_data(tmp_path / "mistyped", cache_dir=node)

    copy = node / first.folder.name
    assert open_data(copy).identity == first.identity
    with pytest.raises(UserError, match="holds images of 16 pixels"):
        open_data(copy, size=8)
    with pytest.raises(UserError, match=r"another data\.classes"):
        open_data(copy, classes=2)
    _flip_a_byte(copy / "index.bin", 16)
    with pytest.raises(UserError, match="checksums do not match"):
        open_data(copy, verify=True)


@pytest.mark.parametrize("name", ["images.bin", "index.bin", "sums.npz", "pack.json"])
def test_a_half_copied_pack_is_never_used(name, folders, open_data):
    first = open_data(folders)
    expected, file = contents(first.train), first.folder / name
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(UserError, match=f"incomplete or damaged: {name}"):
        open_data(first.folder)
    assert contents(open_data(folders).train) == expected


@pytest.mark.parametrize(
    ("name", "share"), [("index.bin", 1), ("index.bin", 0.05), ("images.bin", 0.5)]
)
def test_a_pack_that_ends_in_zeros_is_never_used(name, share, folders, open_data):
    first = open_data(folders)
    expected, content = contents(first.train), (first.folder / name).read_bytes()
    write(
        first.folder / name, content[: int(len(content) * (1 - share))].ljust(len(content), b"\0")
    )
    with pytest.raises(UserError, match=f"incomplete or damaged: .*{name}"):
        open_data(first.folder)
    assert contents(open_data(folders).train) == expected


def test_free_space_is_checked_first(folders, cache, open_data, monkeypatch):
    monkeypatch.setattr(packing.shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    with pytest.raises(UserError, match=r"(?s)needs about 2\d\.\dkB.*10\.0kB free.*storage=jpeg"):
        open_data(folders)
    assert not list(cache.rglob("images.bin"))


def test_an_unusable_cache_folder_is_explained(folders, tmp_path, open_data):
    with pytest.raises(UserError, match=r"(?s)Cannot write to .*data\.cache_dir"):
        open_data(folders, cache_dir=write(tmp_path / "file", "") / "cache")


@pytest.mark.parametrize("storage", ["raw", "jpeg"])
def test_a_pack_of_format_1_opens_with_the_same_pixels(storage, open_data):
    data = open_data(FIXTURES / "pack-format-1" / storage, verify=True)
    assert data.storage == storage
    with np.load(FIXTURES / "pack-format-1/expected.npz") as expected:
        assert data.classes == expected["classes"].tolist()
        for split, images in (("train", data.train), ("val", data.val)):
            assert images.labels.tolist() == expected[f"{split}_labels"].tolist()
            pixels = np.stack([images.read(i) for i in range(len(images))]).astype(int)
            rounding = 0 if storage == "raw" else 2  # JPEG libraries differ that much
            assert np.abs(pixels - expected[f"{split}_{storage}"]).max() <= rounding
        np.testing.assert_allclose(data.statistics.mean, expected["mean"], rtol=1e-6)
    assert data.train.name(0) == "synthetic-train-red-yellow-checks-000000"


def test_a_newer_format_is_refused(folders, open_data):
    manifest = open_data(folders).folder / "pack.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(UserError, match="has format 2"):
        open_data(manifest.parent)
