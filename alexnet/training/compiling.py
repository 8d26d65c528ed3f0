"""The first release's way to compile the net. `alexnet.accelerate` has taken its place."""

from alexnet.devices import DTYPES, Precision
from alexnet.model.acceleration import accelerate
from alexnet.model.network import AlexNet


def compile_convolutions(
    net: AlexNet, rows: int, precision: Precision, *, cuda_graphs: bool
) -> None:
    accelerate(net, DTYPES[precision.name], kernels="plain", compile_for=rows)
