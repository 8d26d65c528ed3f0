"""Make a report of `alexnet reproduce` the project's own: `publish_results.py RUN_DIR`.

It copies the report into the folder of results/ that has RUN_DIR's name, and renews the pictures
there. Then it rewrites the table of claims in results/README.md from all the reports.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from alexnet.reports.claims.claim import load_claims
from alexnet.reports.claims.report import FIGURES, FILES, claims_table

RESULTS = Path(__file__).parents[1] / "results"


def table_of_results() -> str:
    records = [json.loads(path.read_text("utf-8")) for path in RESULTS.glob("*/report.json")]
    claims, order = [each for record in records for each in record["claims"]], list(load_claims())
    return claims_table(sorted(claims, key=lambda each: order.index(each["name"])))


if __name__ == "__main__":
    folder, page = Path(sys.argv[1]).resolve(), RESULTS / "README.md"
    target = RESULTS / folder.name
    sources = [folder / name for name in FILES]
    sources += [folder / FIGURES / each.name for each in target.glob("*.png")]
    if missing := [str(each) for each in sources if not each.is_file()]:
        sys.exit(f"The report lacks {', '.join(missing)}. Run the command in {page}.")
    target.mkdir(exist_ok=True)
    for source in sources:
        shutil.copy(source, target)
    before, after = re.split(r"(?m)(?:^\|.*\n)+", page.read_text("utf-8"), maxsplit=1)
    page.write_text(f"{before}{table_of_results()}\n{after}", "utf-8")
