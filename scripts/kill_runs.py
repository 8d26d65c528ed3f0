"""Kill training runs at random moments, resume them, and compare with runs left in peace.

    python scripts/kill_runs.py [--kills 50] [--output results/kills.json]

Each strategy has one run, which takes its share of the kills. A kill is SIGKILL for the launcher,
for one rank or for the whole process group, up to half a second after the run's first new step.
The runs save ten times a second, and every other kill then waits for a save to be under way.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from alexnet.runs.checkpoint import Checkpoint
from alexnet.system.files import write_json
from alexnet.system.machine import describe_machine

STRATEGIES = ("single", "split", "data", "hybrid")
RUN = [
    "experiment=tiny",
    "recipe=original",
    "recipe.lr=0.003",
    "model.widths={conv1:12,conv2:16,conv3:16,conv4:16,conv5:16,fc6:256,fc7:256}",
    "data.train_per_class=32",
    "data.val_per_class=8",
    "train.batch_size=32",
    "device=cpu",
]


def start(strategy: str, folder: Path, epochs: int, *overrides: str) -> subprocess.Popen[bytes]:
    arguments = [*RUN, f"parallel={strategy}", f"train.epochs={epochs}", f"run_dir={folder}"]
    return subprocess.Popen(
        [sys.executable, "-m", "alexnet.train", *arguments, *overrides],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def saved_step(folder: Path) -> int:
    """Loading checks the file, so this raises if a kill has left a damaged checkpoint."""
    return max((Checkpoint.load(path).step for path in folder.glob("*.pt")), default=0)


def is_saving(folder: Path, since: float) -> bool:
    """Whether there is a checkpoint's draft, other than one that an earlier kill has left."""
    with suppress(FileNotFoundError):
        return any(path.stat().st_mtime > since for path in folder.glob("*.pt.partial"))
    return False


def kill_once(
    process: subprocess.Popen[bytes], folder: Path, dice: random.Random, in_a_save: bool
) -> str:
    steps, started = folder / "steps.jsonl", time.time()
    before = steps.stat().st_size if steps.exists() else 0
    while not (steps.exists() and steps.stat().st_size > before):
        if process.poll() is not None or time.time() - started > 300:
            sys.exit(
                f"The run ended or hung before its kill:\n{(folder / 'train.log').read_text()}"
            )
        time.sleep(0.005)
    time.sleep(dice.uniform(0, 0.5))
    ranks = psutil.Process(process.pid).children()
    target = dice.choice(["launcher", "rank", "group"]) if ranks else "process"
    while in_a_save and process.poll() is None and not is_saving(folder, started):
        time.sleep(0.0005)
    if target == "group":
        os.killpg(process.pid, signal.SIGKILL)
    else:
        (dice.choice(ranks) if target == "rank" else process).kill()
    if process.wait(60) == 0:
        sys.exit("The run finished before its kill. Raise --epochs.")
    deadline = time.time() + 30
    while any(rank.is_running() and rank.status() != psutil.STATUS_ZOMBIE for rank in ranks):
        if time.time() > deadline:
            sys.exit("A rank outlived its run.")
        time.sleep(0.05)
    return target


def torment(strategy: str, kills: int, epochs: int, folder: Path) -> dict[str, object]:
    broken, unbroken, dice = folder / "broken", folder / "unbroken", random.Random(strategy)
    targets, steps, in_a_save = Counter[str](), [0], 0
    for kill in range(kills):
        began = time.time()
        process = start(strategy, broken, epochs, "train.checkpoint_minutes=0.0015")
        targets[kill_once(process, broken, dice, in_a_save=kill % 2 == 0)] += 1
        in_a_save += is_saving(broken, began)
        steps.append(saved_step(broken))
    if start(strategy, broken, epochs).wait() or start(strategy, unbroken, epochs).wait():
        sys.exit(f"A run under {strategy} failed.")
    ours, theirs = (Checkpoint.load(each / "last.pt") for each in (broken, unbroken))
    logs = {(each / "steps.jsonl").read_text() for each in (broken, unbroken)}
    return {
        "kills": dict(targets),
        "kills_inside_a_save": in_a_save,
        "resumed_from": steps[1:],
        "steps": ours.step,
        "never_went_back": steps == sorted(steps),
        "same_losses": len(logs) == 1,
        "same_weights": all(torch.equal(ours.model[n], theirs.model[n]) for n in theirs.model),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--output", type=Path, default=Path("results/kills.json"))
    options = parser.parse_args()
    results = {}
    for index, strategy in enumerate(STRATEGIES):
        kills = len(range(index, options.kills, len(STRATEGIES)))
        with tempfile.TemporaryDirectory() as folder:
            results[strategy] = torment(strategy, kills, options.epochs, Path(folder))
        print(strategy, json.dumps(results[strategy]), flush=True)
    write_json(options.output, {"strategies": results, "machine": describe_machine()})
    checks = ("never_went_back", "same_losses", "same_weights")
    if not all(result[check] for result in results.values() for check in checks):
        sys.exit("A run was harmed.")
    if not any(result["kills_inside_a_save"] for result in results.values()):
        sys.exit("No kill landed inside a save. Raise --kills.")


if __name__ == "__main__":
    main()
