"""Processes that fork from one which has made their imports, since those take longer than a run."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from pathlib import Path

import cloudpickle

from alexnet.launch.environment import RankInfo
from alexnet.launch.pickling import pickled
from alexnet.launch.processes import launch

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("alexnet.parallel.pipeline", "tests.support", "matplotlib.figure", "torchvision"),
        *("torch.utils.tensorboard", "pytest"),
    ]
)


def launch_forks(work, size, cores_per_rank=None, answer=None):
    if cores_per_rank or answer:  # only the real launcher pins and answers
        return launch(work, size, cores_per_rank=cores_per_rank, answer=answer)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(size, FORKS) as pool:
        infos = [RankInfo(rank, size, rank, size, f"file://{folder}/store") for rank in range(size)]
        futures = [pool.submit(_call, pickled(work), info) for info in infos]
        done, waiting = wait(futures, 240, FIRST_EXCEPTION)
        if waiting:
            for process in multiprocessing.active_children():
                process.kill()
    for future in done:
        future.result()
    return futures[0].result()


def _call(work, info):
    return cloudpickle.loads(work)(info)


def run_module(module, arguments, cwd):
    """Like `subprocess.run` of `python -m`, with both outputs as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = FORKS.Process(
            target=_main, args=(module, arguments, cwd, {**os.environ}, outputs)
        )
        process.start()
        process.join(600)
        process.kill()
        texts = [each.read_text("utf-8") for each in outputs]
    return subprocess.CompletedProcess(arguments, process.exitcode, *texts)


def _main(module, arguments, cwd, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
