"""Which device a process computes on, and how tensors reach it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch

from alexnet.errors import UserError, require, require_choice

DEVICES = ("auto", "cpu", "cuda")


def device_type(name: str) -> str:
    """Resolve the `device` key, without starting CUDA."""
    require_choice("device", name, DEVICES)
    has_gpu = torch.cuda.device_count() > 0
    require(
        has_gpu or name != "cuda",
        "device=cuda, but PyTorch sees no GPU.\n"
        "Use device=cpu, or run python -m alexnet.doctor to find out why.",
    )
    return "cuda" if has_gpu and name != "cpu" else "cpu"


def open_device(name: str, index: int = 0, deterministic: bool = False) -> torch.device:
    """Make the device this process's own. NCCL needs that before its process group starts."""
    if device_type(name) == "cpu":
        return torch.device("cpu")
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    require(
        torch.cuda.is_available(),
        f"There is a GPU, but CUDA {torch.version.cuda} cannot start; the driver may be too old.\n"
        "Update it, install a PyTorch wheel for an older CUDA, or use device=cpu.",
    )
    if deterministic != torch.are_deterministic_algorithms_enabled():  # the call takes seconds
        torch.use_deterministic_algorithms(deterministic)
    torch.backends.cudnn.benchmark = not deterministic
    torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32; bf16 is there for speed
    device = torch.device("cuda", index % torch.cuda.device_count())
    torch.cuda.set_device(device)
    launch_test_kernel(device)
    return device


def launch_test_kernel(device: torch.device) -> None:
    try:
        total = torch.arange(4, device=device).sum().item()
    except RuntimeError as error:
        major, minor = torch.cuda.get_device_capability(device)
        raise UserError(
            f"{torch.cuda.get_device_name(device)} (sm_{major}{minor}) cannot run a kernel: "
            f"{str(error).splitlines()[0]}\n"
            f"This PyTorch is built for {', '.join(torch.cuda.get_arch_list())}. If the card is "
            "older, install PyTorch's CUDA 12.6 wheel (cu126); otherwise use device=cpu."
        ) from error
    require(total == 6, f"{device} computed 0 + 1 + 2 + 3 = {total}. Check the card and driver.")


def is_asynchronous(device: torch.device) -> bool:
    """Whether the host only queues the device's work, and must wait to read a result."""
    return device.type == "cuda"


def to_device(device: torch.device, *tensors: torch.Tensor) -> list[torch.Tensor]:
    """Copy on a stream of its own, so that the copy overlaps the step that is still running."""
    if device.type != "cuda":
        return [tensor.to(device) for tensor in tensors]
    if device not in _copy_streams:
        _copy_streams[device] = torch.cuda.Stream(device)
    copying, computing = _copy_streams[device], torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        copies = [tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors]
    computing.wait_stream(copying)
    for copy in copies:
        copy.record_stream(computing)  # or its memory could be reused while the step reads it
    return copies


_copy_streams: dict[torch.device, "torch.cuda.Stream"] = {}


@contextmanager
def without_tf32() -> Iterator[None]:
    """What `open_device` sets for a command's whole process, for a block of another program."""
    convolutions = cast(Any, torch.backends.cudnn).conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def matmul_precisions() -> tuple[str, str]:
    """What a script has allowed with `torch.set_float32_matmul_precision`, on a GPU and a CPU."""
    backends = cast(Any, torch.backends)
    return backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision


def set_matmul_precisions(on_gpu: str, on_cpu: str) -> None:
    backends = cast(Any, torch.backends)
    if on_gpu == "tf32":  # PyTorch wants its older setting to agree with the newer ones
        torch.set_float32_matmul_precision("medium" if on_cpu == "bf16" else "high")
    backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision = on_gpu, on_cpu
