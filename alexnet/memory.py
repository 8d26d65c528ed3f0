"""This process's memory: how the allocator treats it, and how much is in use."""

import ctypes
import platform

import psutil
import torch

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors' pages, which it would otherwise fault in anew at every step.

    This holds for the whole process, so the commands call it and `import alexnet` does not.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena would return the loader's batches


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def private_bytes() -> int:
    """Resident memory without mapped files, such as the pack and the libraries."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def copy_to_host(tensor: torch.Tensor) -> torch.Tensor:
    """Always a copy, which later steps leave alone. A GPU writes pinned memory much faster."""
    return torch.empty_like(tensor, device="cpu", pin_memory=tensor.is_cuda).copy_(tensor)
