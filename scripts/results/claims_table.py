"""Print the table of results/README.md: `claims_table.py REPORT.json [REPORT.json ...]`.

Each file is a record of `alexnet reproduce`. Where two have the same claim, the later one counts.
"""

import json
import sys
from pathlib import Path

from alexnet.reports.reproduction import claims_table

if __name__ == "__main__":
    records = [json.loads(Path(each).read_text()) for each in sys.argv[1:]]
    claims = {claim["name"]: claim for record in records for claim in record["claims"]}
    print(claims_table(list(claims.values())))
