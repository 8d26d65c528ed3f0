"""CUDA graphs on a CPU, so that the graph's branch of the step runs without a GPU.

A capture runs each operation, keeps it with its tensors, and undoes its writes at the end, since a
real capture runs nothing. A replay runs the kept operations on the same tensors and none of the
Python around them. So a value that was baked in goes stale here as it does on a GPU.

It cannot show faults of streams, of the graph's memory pool, of cuDNN or of NCCL.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from alexnet.kernels.cpu import quick_products

aten, PRODUCTS = torch.ops.aten, torch.backends.mkldnn.matmul
NEED_THE_HOST = {aten._local_scalar_dense, aten.nonzero, aten.lift_fresh, aten.equal}


class SimulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self._calls = []
        self._own = set()  # the storages that were made during the capture
        self._before = {}  # the others that it has written to, each with its earlier content

    @contextmanager
    def capture(self, *_, **__):
        # Triton's interpreter works through NumPy, so a launch is kept as a whole.
        from triton.runtime.interpreter import GridExecutor

        real_launch = GridExecutor.__call__

        def launch(*args, **kwargs):
            with torch.utils._python_dispatch._disable_current_modes():
                self._remember((args, kwargs))
                real_launch(*args, **kwargs)
            self._calls.append((real_launch, args, kwargs, []))

        try:
            with self, patch.object(GridExecutor, "__call__", launch):
                yield
        finally:
            for storage, content in self._before.values():
                storage.copy_(content)

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.namespace == "profiler":  # it runs on the host alone
            return operation(*args, **kwargs)
        is_random = torch.Tag.nondeterministic_seeded in operation.tags
        if operation.overloadpacket in NEED_THE_HOST or is_random:
            raise RuntimeError(f"{operation} cannot be captured.")
        names = [each.name for each in operation._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        for each in operation._schema.arguments:
            # The collectives' schemas do not say what they write.
            if each.is_write or operation.namespace == "c10d":
                self._remember(given.get(each.name))
        result = _finished(operation(*args, **kwargs))
        inputs = {_address(each) for each in _tensors((args, kwargs))}
        fresh = [
            (index, each.detach())
            for index, each in enumerate(_tensors(result))
            if _address(each) not in inputs
        ]
        self._own |= {_address(each) for _, each in fresh}
        # A graph also keeps the library that the products went to.
        kept = operation if PRODUCTS.fp32_precision != "bf16" else quick_products()(operation)
        self._calls.append((kept, args, kwargs, fresh))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, outputs in self._calls:
            results = _tensors(_finished(operation(*args, **kwargs)))
            for index, output in outputs:
                output.untyped_storage().copy_(results[index].untyped_storage())

    def _remember(self, written):
        for tensor in _tensors(written):
            if _address(tensor) not in self._own and _address(tensor) not in self._before:
                storage = tensor.untyped_storage()
                self._before[_address(tensor)] = storage, storage.clone()


@contextmanager
def simulated_graphs():
    """Within the block, a run on the CPU steps and reads its losses as one on a GPU does."""
    stream = SimpleNamespace(wait_stream=lambda _: None)
    stand_ins = {
        "CUDAGraph": SimulatedGraph,
        "graph": SimulatedGraph.capture,
        "graph_pool_handle": lambda: None,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "synchronize": lambda: None,
    }
    fake_torch = SimpleNamespace(
        cuda=SimpleNamespace(**stand_ins),
        empty_like=torch.empty_like,
        _C=SimpleNamespace(_cuda_endAllocateToPool=lambda *_: None),
    )
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr("alexnet.kernels.graph.torch", fake_torch)
        for module in ("trainer", "runner"):
            patches.setattr(f"alexnet.training.{module}.is_asynchronous", lambda _: True)
        yield


def _finished(result):
    for each in tree_leaves(result):
        if isinstance(each, torch.ScriptObject):
            torch.distributed.Work.unbox(each).wait()
    return result


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _address(tensor):
    return tensor.untyped_storage().data_ptr()
