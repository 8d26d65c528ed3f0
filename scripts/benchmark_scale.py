"""Time and memory with ImageNet's 1,281,167 + 50,000 entries, and with a tenth of them.

    python scripts/benchmark_scale.py
    python scripts/benchmark_scale.py --listing    # instead: how listing grows, for each layout

The images are tiny, so this measures the bookkeeping and not the decoding. Memory is the resident
set without mapped files. Each measurement has a process of its own.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from listing_layouts import LAYOUTS, Layout, write_layout
from PIL import Image
from tabulate import tabulate

from alexnet import cli
from alexnet.data.cache import Cache
from alexnet.data.classes import imagenet_classes
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.data.imagenet import IMAGENET_COUNTS
from alexnet.data.loader import load_batches
from alexnet.data.sampling import Sampler
from alexnet.files import write_json
from alexnet.machine import describe_machine, summarise_machine
from alexnet.memory import keep_freed_memory, private_bytes

BATCH, SIZE, CROP = 128, 8, 6
Figures = dict[str, float]


def generate(root: Path, divisor: int) -> None:
    """Class folders. A class's files are hard links to one image, to spare the disk."""
    for label, class_id in enumerate(imagenet_classes()):
        original = root.parent / "original.png"
        Image.new("RGB", (SIZE, SIZE), (label % 256, label // 4, 0)).save(original)
        for split, total in IMAGENET_COUNTS.items():
            folder = root / split / class_id
            folder.mkdir(parents=True)
            for number in range(label, total // divisor, 1000):
                (folder / f"{class_id}_{number}.JPEG").hardlink_to(original)
        original.unlink()


def configure(root: Path, data: str, *keys: str) -> DataConfig:
    keep_freed_memory()  # as the commands do
    paths = [cli.override("data.root", root), cli.override("data.cache_dir", root.parent / "cache")]
    config = cli.compose("prepare", [f"data={data}", "data.storage=raw", *paths, *keys])
    return cli.structured(DataConfig, config.data)


def prepare(root: Path, data: str, launched: float) -> Figures:
    config = configure(root, data)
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


def load_an_epoch(root: Path, data: str, launched: float) -> Figures:
    config = configure(root, data)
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


def in_new_process(measure: Callable[..., Figures], root: Path, data: str) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(measure, root, data, time.time()).result()
    return {name: round(value, 2) for name, value in figures.items()}


def time_listing(layout: Layout) -> list[float]:
    """CPU seconds from the root to the finished plan, at each size: the least of 7 rounds."""
    with tempfile.TemporaryDirectory() as scratch:
        caches, keys = [], [f"data.{each}" for each in layout.keys]
        for classes, per_class in ((100, 10), (1000, 10), (100, 100)):
            write_layout(
                layout, root := Path(scratch, f"{classes}x{per_class}"), classes, per_class
            )
            caches.append(Cache(configure(root, "folder", *keys), SIZE))

        def seconds(cache: Cache) -> float:
            start = time.process_time()
            with cache.planned("training" if layout.train else "whole"):
                return time.process_time() - start

        rounds = [list(map(seconds, caches)) for _ in range(7)]
    return list(map(min, zip(*rounds, strict=True)))


def compare_listings(output: Path) -> None:
    results = {}
    for name, layout in LAYOUTS.items():
        base, *larger = time_listing(layout)
        results[name] = {
            "100 classes of 10 files (s)": round(base, 3),
            "Ratio at 10× the classes": round(larger[0] / base, 1),
            "Ratio at 10× the files": round(larger[1] / base, 1),
        }
    print(tabulate([{"Layout": name} | results[name] for name in results], "keys", "github"))
    write_json(output, {"layouts": results, "machine": describe_machine()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--divisor", type=int, default=1, choices=range(1, 6), help="run smaller")
    parser.add_argument("--output", type=Path, help="by default in results/data/")
    parser.add_argument("--listing", action="store_true", help="time the listing of each layout")
    options = parser.parse_args()
    output = options.output or Path(
        f"results/data/{'listing' if options.listing else 'scale'}.json"
    )
    if options.listing:
        return compare_listings(output)
    results = []
    for divisor in (10 * options.divisor, options.divisor):
        with tempfile.TemporaryDirectory() as scratch:
            root, data = Path(scratch, "images"), "imagenet" if divisor == 1 else "folder"
            generate(root, divisor)
            figures = in_new_process(prepare, root, data)
            results.append(figures | in_new_process(load_an_epoch, root, data))
    machine = describe_machine()
    table = [(name, *(f"{each[name]:,}" for each in results)) for name in results[0]]
    print(tabulate(table, ["", "A tenth", "All"], "github", disable_numparse=True))
    print(f"One run on {summarise_machine(machine)}")
    return write_json(output, {"a_tenth": results[0], "all": results[1], "machine": machine})


if __name__ == "__main__":
    main()
