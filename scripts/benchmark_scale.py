"""Time and memory with ImageNet's 1,281,167 + 50,000 entries, and with a tenth of them.

    python scripts/benchmark_scale.py

The images are tiny, so this measures the bookkeeping and not the decoding. Each validation
image looks like many training images, which is the worst case of the search for copies. Memory is
the resident set without mapped files. Each measurement has a process of its own.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image
from tabulate import tabulate

from alexnet.config import cli
from alexnet.data.classes import imagenet_classes
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.data.loader import load_batches
from alexnet.data.sampling import Sampler
from alexnet.data.sources.imagenet import IMAGENET_COUNTS
from alexnet.memory import keep_freed_memory, private_bytes
from alexnet.system.files import write_json
from alexnet.system.machine import describe_machine, summarise_machine

BATCH, SIZE, CROP = 128, 16, 12
Figures = dict[str, float]


def generate(root: Path, divisor: int) -> None:
    """Class folders. A class's files are hard links to one image, to spare the disk."""
    original = root.parent / "original.png"
    for label, class_id in enumerate(imagenet_classes()):
        for blue, (split, total) in enumerate(IMAGENET_COUNTS.items()):
            Image.new("RGB", (SIZE, SIZE), (label % 256, label // 4, blue)).save(original)
            folder = root / split / class_id
            folder.mkdir(parents=True)
            for number in range(label, total // divisor, 1000):
                (folder / f"{class_id}_{number}.JPEG").hardlink_to(original)
            original.unlink()


def configure(root: Path, *keys: str) -> DataConfig:
    keep_freed_memory()  # as the commands do
    paths = [cli.override("data.root", root), cli.override("data.cache_dir", root.parent / "cache")]
    config = cli.compose("prepare", ["data=folder", "data.storage=raw", *paths, *keys])
    return cli.structured(DataConfig, config.data, "data.")


def prepare(root: Path, launched: float) -> Figures:
    config = configure(root)
    before = peak = private_bytes()
    start, cpu_start, finished = time.perf_counter(), time.process_time(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.05):
            peak = max(peak, private_bytes())

    threading.Thread(target=watch, daemon=True).start()
    dataset = open_dataset(config, SIZE)
    finished.set()
    return {
        "Training images": len(dataset.train),
        "Preparing (s)": time.perf_counter() - start,
        "Preparing, CPU time (s)": time.process_time() - cpu_start,
        "Memory before preparing (MB)": before / 1e6,
        "Peak memory while preparing (MB)": peak / 1e6,
    }


def load_an_epoch(root: Path, launched: float) -> Figures:
    config = configure(root)
    before, start = private_bytes(), time.perf_counter()
    images = open_dataset(config, SIZE).train
    opening, index = time.perf_counter() - start, private_bytes() - before
    sampler = Sampler(0, len(images), BATCH, SIZE, CROP, crops=True, mirrors=True)
    requests = (sampler.request(step, slice(None)) for step in range(sampler.steps_per_epoch))
    batches = load_batches(images, requests, workers=2, pin=False)
    next(batches)
    started, first = time.time() - launched, private_bytes()
    return {
        "Opening the pack (s)": opening,
        "From process start to the first batch (s)": started,
        "Index (MB)": index / 1e6,
        "Memory at the first batch (MB)": first / 1e6,
        "Peak memory over the epoch (MB)": max(private_bytes() for _ in batches) / 1e6,
    }


def in_new_process(measure: Callable[..., Figures], root: Path) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(measure, root, time.time()).result()
    return {name: round(value, 2) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--divisor", type=int, default=1, choices=range(1, 6), help="run smaller")
    parser.add_argument("--output", type=Path, default=Path("results/data/scale.json"))
    options = parser.parse_args()
    results = []
    for divisor in (10 * options.divisor, options.divisor):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "images")
            generate(root, divisor)
            figures = in_new_process(prepare, root)
            results.append(figures | in_new_process(load_an_epoch, root))
    machine = describe_machine()
    table = [(name, *(f"{each[name]:,}" for each in results)) for name in results[0]]
    print(tabulate(table, ["", "A tenth", "All"], "github", disable_numparse=True))
    print(f"One run on {summarise_machine(machine)}")
    write_json(options.output, {"a_tenth": results[0], "all": results[1], "machine": machine})


if __name__ == "__main__":
    main()
