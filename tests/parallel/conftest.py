import multiprocessing
import tempfile
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait

import pytest

from alexnet.parallel.environment import RankInfo

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["alexnet.parallel._pipeline", "tests.support", "pytest"])


def launch_forks(work, size):
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(size, FORKS) as pool:
        infos = [RankInfo(rank, size, rank, size, f"file://{folder}/store") for rank in range(size)]
        futures = [pool.submit(work, info) for info in infos]
        done, waiting = wait(futures, 240, FIRST_EXCEPTION)
        if waiting:
            for process in multiprocessing.active_children():
                process.kill()
    for future in done:
        future.result()
    return futures[0].result()


@pytest.fixture
def forked_ranks(monkeypatch):
    """Ranks fork from one process that has made their imports, which take longer than their run."""
    for module in ("training.run", "inference.evaluation", "speed.contest"):
        monkeypatch.setattr(f"alexnet.{module}.launch", launch_forks)
    return launch_forks
