"""Speed, memory and traffic against the number of ranks."""

from collections.abc import Sequence
from pathlib import Path

from alexnet.machine import count_devices
from alexnet.reports.plots import LINE_STYLES, Run, new_figure, save_figure

PANELS = (
    ("Images per second", "images_per_second", 1),
    ("Peak memory per rank, MB", "peak_memory_bytes", 1e6),
    ("Sent per rank and step, MB", "bytes_sent_per_step", 1e6),
)


def plot_scaling(runs: Sequence[Run], path: Path, caption: str) -> None:
    """A line for each strategy, which starts from `single` if that is among the runs."""
    figure = new_figure(11, 3.8)
    panels, sizes = figure.subplots(1, 3), sorted({run["world_size"] for run in runs})
    single = [run for run in runs if run["parallel"] == "single"]
    names = dict.fromkeys(run["parallel"] for run in runs if run not in single)
    for axes, (title, key, unit) in zip(panels, PANELS, strict=True):
        for index, name in enumerate(names):
            own = (run for run in runs if run["parallel"] == name)
            points = sorted((run["world_size"], run[key] / unit) for run in [*single, *own])
            style = LINE_STYLES[index % len(LINE_STYLES)]
            axes.plot(*zip(*points, strict=True), marker="o", linestyle=style, label=name)
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.set(title=title, xlabel="Ranks")
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    if single:
        one = single[0]
        machine, device, cores = one["machine"], one["device"], one.get("cores_per_rank")
        speeds = [
            one["images_per_second"] * count_devices(machine, device, n, cores) for n in sizes
        ]
        panels[0].plot(sizes, speeds, color="0.6", linewidth=1, label="single's speed per device")
    for axes in panels:
        axes.set_ylim(0, 1.06 * axes.dataLim.y1 or 1)
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=5, frameon=False)
    save_figure(figure, path, caption)
