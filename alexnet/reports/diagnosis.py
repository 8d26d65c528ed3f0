"""Checks of the machine. Each returns what it found, or raises a `UserError` with the remedy."""

import os
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from alexnet.data.config import whole_path
from alexnet.errors import UserError, require
from alexnet.kernels.acceleration import OLDEST_GPU
from alexnet.kernels.fused import fuse
from alexnet.launch.environment import RankInfo
from alexnet.launch.processes import launch
from alexnet.launch.rendezvous import EXCHANGE_ADVICE, start_rank
from alexnet.model.layers import Block
from alexnet.model.normalisation import LocalResponseNorm
from alexnet.model.precision import Precision
from alexnet.system.devices import open_device
from alexnet.system.machine import describe_machine, summarise_machine

GB = 1e9


def checks(cache_dir: Path, timeout: float) -> Iterator[tuple[str, Callable[[], str]]]:
    gpus = torch.cuda.device_count()
    yield "Machine", lambda: summarise_machine(describe_machine())
    yield "Libraries", libraries
    yield "Driver", driver
    # GPU work runs in processes of its own, which can be ended if they hang.
    for index in range(gpus):
        yield f"GPU {index}", partial(launch, partial(gpu, index), 1, timeout)
    if gpus:
        yield "Triton", partial(launch, triton_kernels, 1, timeout)
    if gpus > 1:
        yield "Peer to peer", partial(_exchange, peer_copies, 1, timeout)
    yield "All-reduce", partial(_exchange, all_reduce, max(gpus, 2), timeout)
    yield "/dev/shm", partial(shared_memory, gpus)
    yield "Cache", partial(cache, cache_dir)


def libraries() -> str:
    if not torch.version.cuda:
        return "this PyTorch is built without CUDA"
    nccl = (
        ".".join(map(str, torch.cuda.nccl.version()))
        if torch.distributed.is_nccl_available()
        else None
    )
    return f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}, NCCL {nccl}"


def driver() -> str:
    if not shutil.which("nvidia-smi"):
        found = torch.cuda.device_count()
        return "nvidia-smi is not installed" + ("" if found else "; no GPU, so runs use the CPU")
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    version = (answer.stdout or answer.stderr).strip().partition("\n")[0]
    require(
        answer.returncode == 0,
        f"{version}\nReinstall the NVIDIA driver or reboot. Start a container with --gpus all.",
    )
    require(
        torch.cuda.is_available(),
        f"{version}, but PyTorch (CUDA {torch.version.cuda}) cannot use a GPU.\nCheck "
        "CUDA_VISIBLE_DEVICES, then install a PyTorch wheel for this driver, or a newer driver.",
    )
    return version


def gpu(index: int, _info: RankInfo) -> str:
    device = open_device("cuda", index)  # launches a test kernel
    ones = torch.ones(1, 1, 3, 3, device=device)
    require(F.conv2d(ones, ones).item() == 9, "A convolution is wrong. Reinstall PyTorch.")
    free, total = torch.cuda.mem_get_info(device)
    name = torch.cuda.get_device_name(device)
    found = f"{name}, {free / GB:.1f} of {total / GB:.1f} GB free; the test kernels ran"
    if Precision.choose("auto", device).name == "fp32":
        found += "\nIt has no bf16. On a T4 or V100, train with precision=fp16 for speed."
    return found


def triton_kernels(_info: RankInfo) -> str:
    """Compile and launch a fused normalisation, and hold it to the plain layers."""
    device = open_device("auto")
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < OLDEST_GPU:
        return "this GPU is too old for Triton, so runs use the slower plain layers"
    block = Block(lrn=LocalResponseNorm(1e-4, columns=2))
    try:
        fuse(nn.Conv2d(1, 16, 1, device=device), block, (5, 5), torch.float32)
    except Exception as error:  # compilers and drivers fail in many ways
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"The fused kernels do not run, so training is slower.\n"
            f"{type(error).__name__}: {reason}\n{_triton_remedy()}"
        ) from error
    return "a fused normalisation compiled, ran and matched the plain layers"


def _triton_remedy() -> str:
    """Triton builds a launcher in C when it first runs."""
    if not find_spec("triton"):
        return "Install Triton. PyTorch's CUDA wheels for Linux bring it; on Windows, use WSL."
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return (
            "Triton needs a C compiler: apt install gcc, or conda install -c conda-forge gcc. "
            "If CC is set, it must name one."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sysconfig.get_python_version()
        return f"Triton needs Python.h: apt install python{version}-dev, or use conda's Python."
    return "Reinstall PyTorch with its own Triton, and check that ~/.triton can be written."


def peer_copies(_info: RankInfo) -> str:
    lines = []
    for first, second in combinations(range(torch.cuda.device_count()), 2):
        source = torch.arange(2**26, dtype=torch.int32, device=f"cuda:{first}")
        target = torch.zeros_like(source, device=f"cuda:{second}")
        for _ in range(2):  # the first copy sets up the link
            start = time.perf_counter()
            target.copy_(source)
            torch.cuda.synchronize(first)
            torch.cuda.synchronize(second)
            rate = source.nbytes / (time.perf_counter() - start) / GB
        require(target.cpu().equal(source.cpu()), f"GPU {first} to {second} delivers wrong values.")
        link = "direct" if torch.cuda.can_device_access_peer(first, second) else "through the host"
        lines.append(f"{first} to {second}: {link}, {rate:.0f} GB/s")
    return "\n".join(lines)


def all_reduce(info: RankInfo) -> str:
    with start_rank(info, "cuda" if torch.cuda.device_count() > 1 else "cpu", 60) as join:
        device = join().device  # joining checks an all-reduce
        return f"{info.size} ranks on {device.type} agree, over {torch.distributed.get_backend()}"


def _exchange(check: Callable[[RankInfo], str], ranks: int, timeout: float) -> str:
    try:
        return launch(check, ranks, timeout)
    except (UserError, RuntimeError) as error:
        on_cpu = "Allow connections on the loopback interface, or raise timeout (seconds)."
        advice = EXCHANGE_ADVICE if torch.cuda.device_count() > 1 else on_cpu
        raise UserError(f"{str(error).removesuffix(advice).strip()}\n{advice}") from error


def shared_memory(gpus: int) -> str:
    if not Path("/dev/shm").is_dir():
        return "none on this system, and the loader needs none"
    free = shutil.disk_usage("/dev/shm").free
    require(
        gpus < 2 or free >= GB,
        f"{free / 1e6:.0f} MB free, which NCCL may outgrow.\n"
        "Start the container with --shm-size=1g or more, or set NCCL_SHM_DISABLE=1.",
    )
    return f"{free / GB:.1f} GB free; only NCCL uses it"


def cache(folder: Path) -> str:
    remedy = "Set data.cache_dir or ALEXNET_CACHE to a folder on a large, local disk."
    folder = whole_path(str(folder))
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    require(existing.is_dir(), f"{existing} is not a folder.\n{remedy}")
    free = shutil.disk_usage(existing).free / GB
    require(free >= 1, f"{folder} has {free:.1f} GB free, too little for any data set.\n{remedy}")
    return f"{folder} has {free:,.0f} GB free; ImageNet takes about 42 GB as JPEG or 262 GB raw"
