"""Each strategy's speed over links of several rates, beside what `compare` would project.

    python scripts/slow_link.py [--mbits 3000 1000 300] [--rounds 3] [KEY=VALUE ...]

It takes the keys of `alexnet.train`. Two ranks, with a core each, share one link for both
directions: the loopback of a network namespace that lasts as long as this script. That needs Linux,
`unshare` and `tc`, and no privileges. The machine's own network is not touched.
"""

import argparse
import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from alexnet import cli
from alexnet.data.dataset import open_dataset
from alexnet.devices import DTYPES
from alexnet.errors import UserError
from alexnet.files import write_json, write_text
from alexnet.machine import describe_machine, summarise_machine
from alexnet.memory import keep_freed_memory
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.costs import project_step
from alexnet.parallel.environment import RankInfo
from alexnet.parallel.launch import launch
from alexnet.reports import tables
from alexnet.reports.plots import new_figure, save_figure
from alexnet.reports.tables import markdown
from alexnet.training.config import RunConfig
from alexnet.training.run import plan_run, rank_for
from alexnet.training.trainer import Trainer

STRATEGIES = ("single", "split", "data", "hybrid", "pipeline")
CLASSES = [str(label) for label in range(1000)]
UNLIMITED = 0
NAMESPACE = ["unshare", "--map-root-user", "--net"]


def limit_command(mbits: int) -> list[str]:
    shaper = f"tbf rate {mbits}mbit burst 1mb latency 100ms" if mbits else "pfifo limit 1000"
    return f"tc qdisc replace dev lo root {shaper}".split()


def time_steps(config: RunConfig, rates: list[int], steps: int, info: RankInfo) -> list[dict]:
    """A step's ms by phase, at each rate."""
    keep_freed_memory()
    dataset = replace(open_dataset(config.data, config.model.image_size), classes=CLASSES)
    with rank_for(config, info) as meet:
        ranks = meet()
        trainer = Trainer(config, dataset, ParallelContext(plan_run(config, info), ranks))

        def measure(mbits: int, steps: int) -> dict[str, float]:
            if ranks.is_first:
                subprocess.run(limit_command(mbits), check=True)
            ranks.barrier()
            for _ in range(steps):
                ranks.stopwatch.switch("data")
                trainer.train_on(next(buffers), trainer.schedule.rates(0))
            ranks.stopwatch.switch("communication")
            ranks.barrier()
            return {phase: 1000 * each / steps for phase, each in ranks.stopwatch.read().items()}

        with closing(trainer.loader.buffers(range(10**9))) as buffers:
            measure(UNLIMITED, 1)  # to warm up
            return [measure(mbits, steps) for mbits in rates]


def measure_all(config: RunConfig, options: argparse.Namespace) -> list[dict]:
    """A point per strategy and rate, with each round's step and its projection, in ms."""
    points: dict[tuple[str, int], dict] = {}
    dtype = DTYPES["fp32" if config.precision == "auto" else config.precision]
    for round_number in range(1, options.rounds + 1):
        for name in options.strategies:
            under = replace(config, parallel=config.parallel.under(name))
            plan = plan_run(under)
            rates = [UNLIMITED, *(options.mbits if plan.size > 1 else [])]
            work = partial(time_steps, under, rates, options.steps)
            found = launch(work, plan.size, cores_per_rank=config.parallel.cores_per_rank)
            step = plan, config.train.batch_size, dtype, found[0]
            for mbits, phases in zip(rates, found, strict=True):
                empty = {"strategy": name, "mbits": mbits, "measured": [], "projected": []}
                point = points.setdefault((name, mbits), empty | {"phases": []})
                point["phases"].append(phases)
                point["measured"].append(sum(phases.values()))
                if mbits:
                    point["projected"].append(project_step(*step, mbits * 1e6 / 8 / plan.size))
            times = ", ".join(f"{sum(each.values()):,.0f}" for each in found)
            print(f"Round {round_number}, {name}: {times} ms", flush=True)
    return list(points.values())


def link_name(mbits: int) -> str:
    return f"{mbits / 1000:g} Gbit/s" if mbits else "unlimited"


def table(points: list[dict], batch_size: int) -> str:
    rows = []
    for point in points:
        speeds = [1000 * batch_size / each for each in point["measured"]]
        step, projected = median(point["measured"]), median(point["projected"] or [0])
        rows.append(
            {
                "Strategy": point["strategy"],
                "Link": link_name(point["mbits"]),
                "Images/s": f"{median(speeds):.1f} ({min(speeds):.1f}–{max(speeds):.1f})",
                "Step, ms": f"{step:,.0f}",
                "Projected, ms": f"{projected:,.0f}" if projected else "",
                "Off by": f"{projected / step - 1:+.0%}" if projected else "",
            }
        )
    return tables.table(rows, "markdown")


def plot(points: list[dict], batch_size: int, path: Path, caption: str) -> None:
    figure = new_figure(7.5, 4.6)
    axes, limits = figure.subplots(), sorted({point["mbits"] for point in points} - {UNLIMITED})
    places = {**{each: each for each in limits}, UNLIMITED: 4 * max(limits, default=1)}

    def speed(ms: float) -> float:
        return 1000 * batch_size / ms

    for name in dict.fromkeys(point["strategy"] for point in points):
        own = [point for point in points if point["strategy"] == name]
        own.sort(key=lambda point: places[point["mbits"]])
        x = [places[point["mbits"]] for point in own]
        middle, least, most = (
            [speed(pick(point["measured"])) for point in own] for pick in (median, max, min)
        )
        if len(own) == 1:
            axes.axhline(middle[0], color="0.4", linestyle="--", label=f"{name}, with no link")
            axes.axhspan(least[0], most[0], color="0.4", alpha=0.12, linewidth=0)
            continue
        (line,) = axes.plot(x, middle, marker="o", label=name)
        axes.fill_between(x, least, most, color=line.get_color(), alpha=0.15, linewidth=0)
        projected = [speed(median(point["projected"])) for point in own[:-1]]
        axes.plot(x[:-1], projected, "x", color=line.get_color())
    axes.plot([], [], "x", color="0.4", label="projected")
    axes.set_xscale("log")
    axes.set_xticks(list(places.values()), map(link_name, places))
    axes.minorticks_off()
    axes.set(xlabel="The link that the ranks share", ylabel="Images per second", ylim=(0, None))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", ncols=2)
    save_figure(figure, path, caption)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, choices=STRATEGIES)
    parser.add_argument("--mbits", type=int, nargs="+", default=[3000, 1000, 300])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2, help="timed, per rate and round")
    parser.add_argument("--output", type=Path, default=Path("results/slow-link"))
    options = parser.parse_args()
    if min(options.rounds, options.steps, *options.mbits) < 1:
        parser.error("--mbits, --rounds and --steps must be at least 1")
    return options


def in_namespace() -> None:
    options, keys = parse(), ["device=cpu", "parallel.cores_per_rank=1"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    try:
        config = cli.structured(RunConfig, cli.compose("train", keys + options.overrides))
        dataset = open_dataset(config.data, config.model.image_size)
        points = measure_all(config, options)
    except UserError as error:
        sys.exit(str(error))
    machine, size = describe_machine(), config.train.batch_size
    method = (
        f"The {config.model.name} net, batch {size}, on {dataset.description}. "
        f"{summarise_machine(machine)}. Median and range of {options.rounds} interleaved rounds "
        f"of {options.steps} steps. Each projection is made from the step over the unlimited link."
    )
    text = f"{table(points, size)}\n\n{markdown(method)}\n"
    options.output.mkdir(parents=True, exist_ok=True)
    write_json(options.output / "slow-link.json", {"machine": machine, "points": points})
    write_text(options.output / "slow-link.md", text)
    plot(points, size, options.output / "slow-link.png", method)
    print(f"\n{text}\nSaved in {options.output}")


def main() -> None:
    parse()
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # where tc lies, outside a user's PATH
    if missing := [tool for tool in ("unshare", "ip", "tc") if not shutil.which(tool)]:
        sys.exit(
            f"A link cannot be limited here, for want of {', '.join(missing)}. "
            "That needs Linux, with the packages util-linux and iproute2."
        )
    trial = subprocess.run([*NAMESPACE, *limit_command(1000)], capture_output=True, text=True)
    if trial.returncode:
        sys.exit(
            "This system does not let a user limit the link in a network namespace of their own, "
            f"so nothing was measured. Containers often forbid it. It said: {trial.stderr.strip()}"
        )
    # Imported by its name, so that the ranks can import it too.
    folder = str(Path(__file__).resolve().parent)
    program = (
        "import sys; sys.path[0] = sys.argv.pop(1); import slow_link; slow_link.in_namespace()"
    )
    os.execvp(NAMESPACE[0], [*NAMESPACE, sys.executable, "-c", program, folder, *sys.argv[1:]])


if __name__ == "__main__":
    main()
