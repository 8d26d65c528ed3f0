"""A reader of the paper's own code, or of one command, loads little else."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

COUNT = """
import sys, {module}
files = [each.__file__ for name, each in sys.modules.items() if name.split(".")[0] == "alexnet"]
print(sum(len(open(file, "rb").readlines()) for file in files))
"""


@pytest.mark.parametrize(
    ("module", "most"), [("alexnet.training.step", 3200), ("alexnet.predict", 7000)]
)
def test_it_imports_only_so_many_lines_of_the_package(module, most):
    assert int(subprocess.check_output([sys.executable, "-c", COUNT.format(module=module)])) <= most


def test_the_reading_order_gives_each_file_s_length():
    rows = re.findall(
        r"`(\S+\.py)` \| (\d+) \|", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    lengths = {file: len((ROOT / "alexnet" / file).read_bytes().splitlines()) for file, _ in rows}
    assert rows and {file: int(lines) for file, lines in rows} == pytest.approx(lengths, rel=0.1)
