"""`augment.crop` and `augment.net_input` in one pass, as a Triton kernel."""

import triton
import triton.language as tl


@triton.jit
def cropped_net_input(
    pixels, corners, mean, offsets, divisor, out,
    SIDE: tl.constexpr, CROP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    real = at < CROP * CROP * 3
    row, column, colour = at // (CROP * 3), at // 3 % CROP, at % 3
    top, left = tl.load(corners + 3 * image), tl.load(corners + 3 * image + 1)
    column = tl.where(tl.load(corners + 3 * image + 2) != 0, CROP - 1 - column, column)
    source = pixels + image * SIDE * SIDE * 3 + (((top + row) * SIDE + left + column) * 3 + colour)
    centred = tl.load(source, real).to(tl.float32) - tl.load(mean + at, real)
    noisy = (centred + tl.load(offsets + 3 * image + colour)) / tl.load(divisor)
    tl.store(out + image * CROP * CROP * 3 + at, noisy, real)
