"""Ranks that fork from a process which has made their imports: those take longer than a run."""

import multiprocessing
import tempfile
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait

from alexnet.distributed.environment import RankInfo

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["alexnet.parallel.pipeline", "tests.support", "pytest"])


def launch_forks(work, size, cores_per_rank=None):
    assert not cores_per_rank, "only the real launcher pins"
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
