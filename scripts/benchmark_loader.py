"""Images per second on one core: torchvision's ImageFolder against both kinds of pack.

    python scripts/benchmark_loader.py FOLDER_OF_FULL_SIZE_JPEGS

Each pipeline ends with a batch of 128 random, mirrored 224 × 224 crops. They take turns, so that a
busy moment slows all of them. The files are in the page cache throughout.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from tabulate import tabulate
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

from alexnet.config import cli
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Images, open_dataset
from alexnet.data.decode import list_images
from alexnet.data.loader import load_batches
from alexnet.data.sampling import Sampler
from alexnet.memory import keep_freed_memory
from alexnet.system.files import write_json
from alexnet.system.machine import describe_machine, summarise_machine

BATCH, SIZE, CROP = 128, 256, 224
IMAGES = 2048  # repeated if need be: a raw pack of 400 MB does not fit in the CPU's cache
BASELINE = "ImageFolder"


def image_folder(root: Path, *to_tensor: object) -> Iterator[torch.Tensor]:
    steps = [
        transforms.Resize(SIZE),
        transforms.RandomCrop(CROP),
        transforms.RandomHorizontalFlip(),
    ]
    images = datasets.ImageFolder(root / "train", transforms.Compose([*steps, *to_tensor]))
    sampler = RandomSampler(images, num_samples=10**9)
    return (batch for batch, _ in DataLoader(images, BATCH, sampler=sampler))


def packed(root: Path, storage: str) -> Images:
    paths = [cli.override("data.root", root), cli.override("data.cache_dir", root.parent / "cache")]
    config = cli.compose("prepare", ["data=folder", f"data.storage={storage}", *paths])
    return open_dataset(cli.structured(DataConfig, config.data, "data."), SIZE).train


def batches(images: Images, workers: int) -> Iterator[torch.Tensor]:
    sampler = Sampler(0, len(images), BATCH, SIZE, CROP, crops=True, mirrors=True)
    requests = (sampler.request(step, slice(None)) for step in itertools.count())
    return load_batches(images, requests, workers, pin=False)


def images_per_second(pipeline: Iterator[torch.Tensor], seconds: float) -> float:
    for _ in range(4):  # threads have had time to read ahead: leave those batches out
        next(pipeline)
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        count += len(next(pipeline))
    return count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="a folder of full-size photographs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="per pipeline and round")
    parser.add_argument("--output", type=Path, default=Path("results/data/loader.json"))
    options = parser.parse_args()
    files = list_images(options.images)[:IMAGES] if options.images.is_dir() else []
    if not files:
        parser.error(f"{options.images} is not a folder with images")
    torch.set_num_threads(1)
    keep_freed_memory()  # as in training; the baseline gains from it too

    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "images")
        for number, file in zip(range(IMAGES + 2), itertools.cycle(files), strict=False):
            folder = root / ("train" if number < IMAGES else "val") / str(number % 2)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{number}{file.suffix}")
        raw, jpeg = packed(root, "raw"), packed(root, "jpeg")
        normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        pipelines = {
            BASELINE: image_folder(root, transforms.ToTensor(), normalise),
            "ImageFolder, left as uint8": image_folder(root, transforms.PILToTensor()),
            "JPEG pack": batches(jpeg, 0),
            "raw pack": batches(raw, 0),
            "JPEG pack, 2 threads": batches(jpeg, 2),
            "raw pack, 2 threads": batches(raw, 2),
        }
        rates = {name: [] for name in pipelines}
        for _, (name, pipeline) in itertools.product(range(options.rounds), pipelines.items()):
            rates[name].append(round(images_per_second(pipeline, options.seconds)))

    medians = {name: statistics.median(each) for name, each in rates.items()}
    ratios = {name: round(each / medians[BASELINE], 1) for name, each in medians.items()}
    machine = describe_machine()
    table = [
        (name, medians[name], min(each), max(each), ratios[name]) for name, each in rates.items()
    ]
    print(
        tabulate(table, ["Pipeline", "Images/s", "Slowest", "Fastest", "× ImageFolder"], "github")
    )
    print(f"Median of {options.rounds} rounds on {summarise_machine(machine)}")
    result = {
        "distinct_images": len(files),
        "mean_source_bytes": round(statistics.mean(file.stat().st_size for file in files)),
        "mean_jpeg_pack_bytes": round(len(jpeg.records) / (IMAGES + 2)),
        "images_per_second": rates,
        "times_image_folder": ratios,
        "machine": machine,
    }
    write_json(options.output, result)


if __name__ == "__main__":
    main()
