"""Time whole commands beside the plain torchvision scripts of `plain_commands.py`.

    python scripts/benchmark_commands.py IMAGENETTE/train > results/benchmark/commands.json

It draws three inputs from those class folders: 40 photographs, 4,000, and 60 mosaics of 12
megapixels. Both sides have random weights, and each of our commands starts with an empty cache.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import plain_commands as plain
import torch
from PIL import Image

import alexnet
from alexnet.system.machine import describe_machine

INPUTS = {"small": 40, "large": 4000, "12mp": 60}
COMMANDS = {
    "prepare": "prepare data=folder data.root={photos}",
    "evaluate": "evaluate checkpoint={net} data.root={photos} run_dir={output}",
    "evaluate10": "evaluate checkpoint={net} data.root={photos} run_dir={output} eval.views=10",
    "predict": "predict checkpoint={net} images={photos}",
    "features": "features checkpoint={net} images={photos} output={output}.npz",
    "sweep": "train -m model=tiny recipe=short data=folder data.root={photos} run_dir={output} "
    f"train.epochs=2 train.batch_size=16 recipe.lr={','.join(map(str, plain.RATES))}",
}


def make_input(name, source, folder):
    draws, paths = random.Random(name), sorted(source.glob("*/*"))
    by_class = [[each for each in paths if each.parent == c] for c in sorted(source.iterdir())]
    for own in by_class:
        for path in draws.sample(own, INPUTS[name] // len(by_class)):
            copy = folder / path.parent.name / path.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if name != "12mp":
                copy.write_bytes(path.read_bytes())
                continue
            mosaic = Image.new("RGB", (4000, 3000))
            for corner in product(range(0, 4000, 500), range(0, 3000, 500)):
                mosaic.paste(Image.open(draws.choice(own)).resize((500, 500)), corner)
            mosaic.save(copy, "JPEG", quality=92)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run(*command):
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def time_commands(task, photos, scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        paths = {"photos": photos, "net": scratch / "ours.pt", "output": f"{folder}/ours"}
        words = [each.format(**paths) for each in COMMANDS[task].split()]
        words += [f"data.cache_dir={folder}/cache"] * ("data.root" in COMMANDS[task])
        theirs = plain.__file__, task, photos, scratch / "theirs.pt", f"{folder}/theirs"
        return seconds(lambda: run("-m", "alexnet", *words)), seconds(lambda: run(*theirs))


def time_one_image(photos, scratch):
    """The median call in a program that has loaded its net."""
    calls = (
        alexnet.Classifier(scratch / "ours.pt").predict,
        partial(plain.one_image, plain.load(scratch / "theirs.pt")),
    )
    paths = sorted(photos.glob("*/*"))[:20]
    times = [[seconds(partial(call, path)) for call in calls] for path in paths]
    return list(map(median, zip(*times, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--tasks", nargs="+", default=[*COMMANDS, "one_image"])
    parser.add_argument("--inputs", nargs="+", default=list(INPUTS))
    parser.add_argument("--rounds", type=int, default=3, help="the large input runs only once")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        known = sorted(each.name for each in options.source.iterdir())
        classes = known + [f"unused {n}" for n in range(1000 - len(known))]
        alexnet.save(alexnet.build("original", classes), scratch / "ours.pt")
        torch.save(plain.alexnet().state_dict(), scratch / "theirs.pt")
        for each in options.inputs:
            make_input(each, options.source, photos := scratch / each)
            for task in options.tasks:
                measure = time_one_image if task == "one_image" else partial(time_commands, task)
                rounds = 1 if each == "large" else options.rounds
                times = [measure(photos, scratch) for _ in range(rounds)]
                ours, theirs = (round(median(side), 4) for side in zip(*times, strict=True))
                results.append({"task": task, "input": each, "ours": ours, "script": theirs})
                print(results[-1], file=sys.stderr)
    print(json.dumps({"machine": describe_machine(), "seconds": results}, indent=1))


if __name__ == "__main__":
    main()
