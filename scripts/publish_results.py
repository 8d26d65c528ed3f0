"""Make a report of `alexnet reproduce` the project's own: `publish_results.py RUN_DIR`.

It copies the report into results/paper/, and rewrites the table of claims in results/README.md.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from alexnet.reports.reproduction import FILES, claims_table

RESULTS = Path(__file__).parents[1] / "results"
PICTURES = ["figure1.png", "curves-dropout.png"]  # the manual shows these

if __name__ == "__main__":
    folder, page = Path(sys.argv[1]), RESULTS / "README.md"
    sources = [folder / name for name in FILES]
    sources += [folder / "cache" / "figures" / name for name in PICTURES]
    if missing := [str(each) for each in sources if not each.is_file()]:
        sys.exit(f"The report lacks {', '.join(missing)}. Run the command in {page}.")
    for source in sources:
        shutil.copy(source, RESULTS / "paper")
    table = claims_table(json.loads((folder / "report.json").read_text("utf-8"))["claims"])
    before, after = re.split(r"(?m)(?:^\|.*\n)+", page.read_text("utf-8"), maxsplit=1)
    page.write_text(f"{before}{table}\n{after}", "utf-8")
