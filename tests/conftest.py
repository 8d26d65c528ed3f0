import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from alexnet.launch.processes import launch
from tests.forks import launch_forks, run_module
from tests.support import train_small

ROOT = Path(__file__).resolve().parents[1]

if not torch.cuda.is_available():  # Triton reads this as it is imported
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        count = mark.args[0] if mark.args else 1
        if torch.cuda.device_count() < count:
            pytest.skip(f"needs {count} CUDA device(s)")
    lacks_bf16 = torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0)
    if item.get_closest_marker("bf16") and lacks_bf16:
        pytest.skip("this GPU has no bf16")


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    """Commands find this clone from any folder, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALEXNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        # Tests run side by side, and threads that spin on a busy core slow everything down.
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="session")
def shared_data():
    """A folder of real photographs and labels: imagenette/ and ilsvrc2012/."""
    folder = os.environ.get("ALEXNET_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set ALEXNET_TEST_DATA to a folder with imagenette/ and ilsvrc2012/")
    return Path(folder).resolve()


@pytest.fixture
def run_command(tmp_path):
    """Run `python -m alexnet.<name>` in the test's folder, expecting success or a clean refusal.

    With `env`, even an empty one, the process is a new interpreter and not a fork.
    """

    def run(name, *arguments, succeeds=True, env=None):
        module, words = f"alexnet.{name}", list(map(str, arguments))
        if env is None:
            result = run_module(module, words, tmp_path)
        else:
            result = subprocess.run(
                [sys.executable, "-m", module, *words],
                cwd=tmp_path,
                env=os.environ | env,
                capture_output=True,
                text=True,
                timeout=600,
            )
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture
def forked_ranks(monkeypatch):
    """A quicker `launch`, for the tests in which it is not the point."""
    for name, module in list(sys.modules.items()):
        if name.startswith("alexnet.") and vars(module).get("launch") is launch:
            monkeypatch.setattr(module, "launch", launch_forks)
    return launch_forks


@pytest.fixture(scope="session")
def small_run(tmp_path_factory, _environment):
    """The folder of a finished run of `support.SMALL`. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("small")
    train_small(folder)
    return folder


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """A folder outside the clone, which holds the package as pip would install it."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"
