"""Draw the README's picture of the two-column net, from the net itself.

python scripts/draw_columns.py
"""

from pathlib import Path

import alexnet
from alexnet.model.tracing import trace_alexnet
from alexnet.reports.plots import new_figure, save_figure

COLUMNS = {1: "#cfe2f3", -1: "#fce5cd"}  # the height at which each is drawn, and its colour
CAPTION = (
    "Each box gives its filters or units, and the size of its feature maps. "
    "Red arrows cross from one column to the other."
)


def main() -> None:
    config = alexnet.configure().model
    *hidden, last = trace_alexnet(config, 1000).weighted
    figure = new_figure(10, 2.6)
    axes = figure.subplots()

    def box(x: int, y: int, text: str, colour: str = "0.93") -> None:
        style = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": "0.4"}
        axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=style)

    def arrow(x: int, start: int, end: int) -> None:
        style = {"arrowstyle": "->", "color": "C3" if start == -end else "0.3"}
        axes.annotate("", (x - 0.3, end), (x - 0.7, start), arrowprops=style)

    box(0, 0, f"Image\n{config.crop_size}×{config.crop_size}")
    box(len(hidden) + 1, 0, f"{last.name}\n{last.output[0]:,}\nclasses")
    for y, colour in COLUMNS.items():
        axes.text(0, y * 1.3, f"Column {int(y < 0)}", ha="center", va="center", weight="bold")
        for x, layer in enumerate(hidden, start=1):
            channels, *sides = layer.output
            lines = layer.name, f"{channels // 2:,}", "×".join(map(str, sides))
            box(x, y, "\n".join(lines).strip(), colour)
            arrow(x, y if x > 1 else 0, y)
            if x > 1 and layer.groups == 1:
                arrow(x, -y, y)
        arrow(len(hidden) + 1, y, 0)
    axes.set(xlim=(-0.5, len(hidden) + 1.5), ylim=(-1.8, 1.8))
    axes.axis("off")
    save_figure(figure, Path("docs/columns.png"), CAPTION)


if __name__ == "__main__":
    main()
