"""Draw a result's mean curves, named in words: `named_curves.py FOLDER [SETTING WORDS]...`.

A SETTING is a part of one group's label in the folder's `runs.json`.
"""

import json
import sys
from pathlib import Path

from alexnet.reports.plots import plot_curves


def main(folder: Path, names: dict[str, str]) -> None:
    groups, curves = json.loads((folder / "runs.json").read_text()), {}
    for setting, words in names.items():
        (group,) = (runs for label, runs in groups.items() if setting in label)
        curves[words] = group
    seeds = f"mean of {len(group)} seeds" if len(group) > 1 else "one seed"
    caption = f"The {group[0]['model']} net, {seeds}. Data: {group[0]['data']}."
    plot_curves(curves, folder / "curves.png", caption)


if __name__ == "__main__":
    main(Path(sys.argv[1]), dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True)))
