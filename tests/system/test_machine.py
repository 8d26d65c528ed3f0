import subprocess

import pytest

from alexnet.system.machine import describe_machine, summarise_machine
from tests.conftest import ROOT


@pytest.mark.parametrize(("cores", "words"), [(1, "1 core of"), (2, "2 cores of")])
def test_a_cpu_is_named_with_its_cores(cores, words):
    assert summarise_machine(describe_machine() | {"cores": cores}, "cpu").startswith(words)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_a_clone_records_its_commit():
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True)
    assert head.startswith(describe_machine()["commit"])
