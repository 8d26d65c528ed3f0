"""Put the claims that `alexnet reproduce` has run into our report: `publish_results.py RUN_DIR`.

They replace those of the same names in results/report/, with their pictures, and the other claims
stay. Then the table in results/README.md is written again.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from alexnet.reports.claims.record import Entry, with_every_claim
from alexnet.reports.claims.report import FIGURES, FROM_RUNS, claims_table, write_report

RESULTS = Path(__file__).parents[1] / "results"


def entries_in(folder: Path) -> list[Entry]:
    return json.loads((folder / "report.json").read_text("utf-8"))["claims"]


def publish(run_dir: Path, results: Path) -> None:
    report, page = results / "report", results / "README.md"
    new = [each for each in entries_in(run_dir) if each["verdict"] != "not run"]
    if cut := [each["name"] for each in new if each["cut"]]:
        sys.exit(f"The budget has cut {', '.join(cut)}. Run them with budget=full.")
    entries = with_every_claim([*entries_in(report), *new])
    for picture in (run_dir / FIGURES / f"{name}.png" for name in FROM_RUNS):
        if picture.exists():
            shutil.copy(picture, report / FIGURES)
    write_report(entries, report)
    for curves in (report / FIGURES).glob("curves-*"):  # the page holds them
        curves.unlink()
    before, after = re.split(r"(?m)(?:^\|.*\n)+", page.read_text("utf-8"), maxsplit=1)
    page.write_text(f"{before}{claims_table(entries)}\n{after}", "utf-8")


if __name__ == "__main__":
    publish(Path(sys.argv[1]), RESULTS)
