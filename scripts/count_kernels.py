"""Count what the Triton kernels move in a full-size step, and compile them. It needs no GPU.

    python scripts/count_kernels.py [--model original] [--arch 80 90] [--json]

A launch counts as reading or writing each of its tensors once.
"""

import argparse
import json
import re
import subprocess
import tempfile
from functools import partial
from unittest.mock import patch

import torch
import triton
from tabulate import tabulate
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import alexnet
from alexnet.kernels import input_kernel
from alexnet.kernels.fused import BlockSpec, FusedBlock
from alexnet.kernels.fused_input import cropped_net_input

BATCH = 128
TYPES = {
    torch.bfloat16: "bf16",
    torch.float32: "fp32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
}


def launches(model: str) -> list[tuple]:
    """Each launch's place in the net, kernel and arguments, from a step on the meta device."""
    found = []

    def note(place, kernel, *arguments, grid, warmup, **named):
        found.append((place, kernel, dict(zip(kernel.arg_names, arguments, strict=False)) | named))

    net = alexnet.build(model, widths={"fc6": 2, "fc7": 2}).to("meta")
    empty = partial(torch.empty, device="meta")
    side, crop = net.config.image_size, net.config.crop_size
    with patch.object(input_kernel.cropped_net_input, "run") as run:
        run.side_effect = partial(note, "input", input_kernel.cropped_net_input)
        pixels = empty(BATCH, side, side, 3, dtype=torch.uint8)
        noise = empty(BATCH, 3), empty(())
        corners = empty(BATCH, 3, dtype=torch.int32)
        cropped_net_input(pixels, corners, empty(3, crop, crop), *noise, torch.bfloat16)
    for name, side in net.config.sides.items():
        convolution = getattr(net, name)
        stage = FusedBlock(BlockSpec.of(getattr(net, f"after_{name}")), convolution)
        x = empty(BATCH, convolution.out_channels, side, side, dtype=torch.bfloat16)
        with patch.object(triton.JITFunction, "run", autospec=True) as run:
            run.side_effect = partial(note, f"after {name}")
            output = stage(x.requires_grad_())
            output.backward(torch.empty_like(output))
    return found


def resources(kernel: triton.JITFunction, arguments: dict, arch: int) -> dict[str, int]:
    """Registers per thread, and bytes that did not fit in them."""
    signature, constants, aligned = {}, {}, {}
    for index, parameter in enumerate(kernel.params):
        value = arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        elif torch.is_tensor(value):
            signature[parameter.name] = f"*{TYPES[value.dtype]}"
            aligned[index,] = [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "i32" if isinstance(value, int) else "fp32"
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, aligned),
        GPUTarget("cuda", arch, 32),
        {"num_warps": arguments.get("num_warps", 4)},
    )
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    spilled = int(usage["STACK"]) + int(usage["LOCAL"])
    return {f"registers, sm_{arch}": int(usage["REG"]), f"spilled, sm_{arch}": spilled}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="original")
    parser.add_argument("--arch", type=int, nargs="*", default=[80, 90])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = []
    for place, kernel, arguments in launches(options.model):
        moved = sum(each.nbytes for each in arguments.values() if torch.is_tensor(each))
        rows.append({"place": place, "kernel": kernel.__name__, "MB": round(moved / 1e6, 1)})
        for arch in options.arch:
            rows[-1] |= resources(kernel, arguments, arch)
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", "github"))


if __name__ == "__main__":
    main()
