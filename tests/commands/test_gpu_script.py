import subprocess

from tests.conftest import ROOT


def test_the_limits_of_the_gpu_script_fit_its_deadline_and_what_matters_most_comes_first():
    listed = subprocess.check_output([ROOT / "scripts/gpu.sh", "--list"], text=True)
    limits = {part: int(seconds) for part, seconds in map(str.split, listed.splitlines())}
    deadline = limits.pop("deadline")
    assert sum(limits.values()) <= deadline <= 8 * 60
    assert list(limits)[:3] == ["tests", "run", "comparison"]
