"""Triton kernels for what follows a convolution: bias, ReLU, both normalisations and pooling.

Maps are channels-last, so a program's tile is some pixels by some channels. All arithmetic is in
fp32, and each value is written by one program, so the results repeat bit for bit.

With `d = k + α·Σx²`, a norm gives `x·d^-0.75`. Its window is symmetric, so an output gradient `g`
gives `g·d^-0.75 − 1.5·α·x·Σ(g·x·d^-1.75)`.
"""

import triton
import triton.language as tl

NO_WINNER = tl.constexpr(-1)  # of a pool whose output a ReLU has cut off

# One binary for every batch size, so that the start-up check tests the one that trains.
kernel = triton.jit(do_not_specialize=["pixels"])


@kernel
def normalise(
    x, bias, out, pixels, k, alpha,
    CHANNELS: tl.constexpr, COLUMN: tl.constexpr, GROUP: tl.constexpr, RELU: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, HALO: tl.constexpr,
):  # fmt: skip
    """Bias, ReLU and LRN. `COLUMN` is a column's width, or 0 for no LRN."""
    pixel, channel, real, own = _tile(pixels, CHANNELS, ROWS, TILE, STEP, HALO)
    at = _address(pixel, channel, CHANNELS)
    value = _activation(x + at, bias, channel, real, CHANNELS, RELU)
    if COLUMN:
        value *= _powers(k + alpha * _across_channels(value * value, channel, COLUMN, GROUP))[0]
    tl.store(out + at, value, own)


@kernel
def pool(
    x, out, winners, scales, pulls, pixels, alpha,
    CHANNELS: tl.constexpr, SIDE: tl.constexpr, POOL: tl.constexpr,
    SPATIAL: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """The spatial norm, pooling and a last ReLU.

    Only a pool's winner gets a gradient, so the norm's two factors are kept for the winner alone.
    """
    POOLED: tl.constexpr = (SIDE - POOL) // 2 + 1
    pixel, channel, real, _ = _tile(pixels, CHANNELS, ROWS, TILE, TILE, 0)
    image, row, column = _position(pixel, POOLED)
    corner = x + _address((image * SIDE + 2 * row) * SIDE + 2 * column, channel, CHANNELS)
    best = tl.full((ROWS, TILE), float("-inf"), tl.float32)
    best_divisor = tl.full((ROWS, TILE), 1, tl.float32)
    winner = tl.zeros((ROWS, TILE), tl.int32)
    for down in tl.static_range(POOL):
        for across in tl.static_range(POOL):
            value = tl.load(corner + (down * SIDE + across) * CHANNELS, real, 0).to(tl.float32)
            if SPATIAL:
                squares = _around(
                    corner, 2 * row, 2 * column, real, down, across, CHANNELS, SIDE, SQUARED=True
                )
                divisor = 1 + alpha * squares
                scale = _powers(divisor)[0]
                # Rounded as the plain layer's output is, so that ties fall the same way.
                value = (value * scale).to(out.dtype.element_ty).to(tl.float32)
            wins = (value > best) | (value != value)  # the first of equals, and any NaN
            best = tl.where(wins, value, best)
            winner = tl.where(wins, down * POOL + across, winner)
            if SPATIAL:
                best_divisor = tl.where(wins, divisor, best_divisor)
    at = _address(pixel, channel, CHANNELS)
    if SPATIAL:
        best_scale, inverse = _powers(best_divisor)
        tl.store(scales + at, best_scale, real)
        tl.store(pulls + at, -1.5 * alpha * best * inverse, real)
    if RELU:
        winner = tl.where(best <= 0, NO_WINNER, winner)
        best = tl.where(best <= 0, 0, best)
    tl.store(out + at, best, real)
    tl.store(winners + at, winner, real)


@kernel
def spread_pulls(
    gradient, winners, pulls, out, pixels,
    CHANNELS: tl.constexpr, SIDE: tl.constexpr, POOL: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """The terms that the spatial norm's gradient sums over its window."""
    pixel, channel, real, _ = _tile(pixels, CHANNELS, ROWS, TILE, TILE, 0)
    terms = _unpool(gradient, winners, pulls, pixel, channel, real, CHANNELS, SIDE, POOL)
    tl.store(out + _address(pixel, channel, CHANNELS), terms, real)


@kernel
def backward(
    x, bias, gradient, winners, scales, terms, out, bias_sums, pixels, k, alpha,
    CHANNELS: tl.constexpr, COLUMN: tl.constexpr, GROUP: tl.constexpr, RELU: tl.constexpr,
    SIDE: tl.constexpr, POOL: tl.constexpr, SPATIAL: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, HALO: tl.constexpr,
):  # fmt: skip
    """From the stage's output gradient to its input's, and this tile's part of the bias's."""
    pixel, channel, real, own = _tile(pixels, CHANNELS, ROWS, TILE, STEP, HALO)
    at = _address(pixel, channel, CHANNELS)
    value = _activation(x + at, bias, channel, real, CHANNELS, RELU)
    if POOL:
        slope = _unpool(gradient, winners, scales, pixel, channel, real, CHANNELS, SIDE, POOL)
    else:
        slope = tl.load(gradient + at, real, 0).to(tl.float32)
    if COLUMN:
        squares = _across_channels(value * value, channel, COLUMN, GROUP)
        scale, inverse = _powers(k + alpha * squares)
        if SPATIAL:
            _, row, column = _position(pixel, SIDE)
            pull = _around(terms + at, row, column, real, 0, 0, CHANNELS, SIDE, SQUARED=False)
            slope += value * scale * pull
        slope *= scale
        through_sum = _across_channels(slope * value * inverse, channel, COLUMN, GROUP)
        slope -= 1.5 * alpha * value * through_sum
    if RELU:
        slope = tl.where(value <= 0, 0, slope)
    tl.store(out + at, slope, own)
    block = tl.program_id(0) // ((CHANNELS + STEP - 1) // STEP)
    sums = tl.sum(tl.where(own, slope, 0), 0, keep_dims=True)
    is_own = _is_own(channel, CHANNELS, TILE, STEP, HALO)
    tl.store(bias_sums + block * CHANNELS + channel, sums, is_own)


@triton.jit
def _tile(
    pixels, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, HALO: tl.constexpr,
):  # fmt: skip
    """This program's pixels and channels, which of them exist, and which are its to write.

    It writes `STEP` channels, and reads `HALO` more on either side for the LRN's windows.
    """
    TILES: tl.constexpr = (CHANNELS + STEP - 1) // STEP
    pixel = tl.program_id(0) // TILES * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(0) % TILES * STEP - HALO + tl.arange(0, TILE)[None, :]
    real = (pixel < pixels) & (channel >= 0) & (channel < CHANNELS)
    return pixel, channel, real, (pixel < pixels) & _is_own(channel, CHANNELS, TILE, STEP, HALO)


@triton.jit
def _is_own(
    channel, CHANNELS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, HALO: tl.constexpr
):
    lane = tl.arange(0, TILE)[None, :]
    return (lane >= HALO) & (lane < HALO + STEP) & (channel < CHANNELS)


@triton.jit
def _address(pixel, channel, CHANNELS: tl.constexpr):
    return pixel.to(tl.int64) * CHANNELS + channel


@triton.jit
def _position(pixel, SIDE: tl.constexpr):
    return pixel // (SIDE * SIDE), pixel // SIDE % SIDE, pixel % SIDE


@triton.jit
def _activation(x, bias, channel, real, CHANNELS: tl.constexpr, RELU: tl.constexpr):
    shift = tl.load(bias + channel, (channel >= 0) & (channel < CHANNELS), 0)
    value = tl.load(x, real, 0).to(tl.float32) + shift
    if RELU:
        value = tl.where(value < 0, 0, value)  # unlike `maximum`, it passes a NaN on
    return value


@triton.jit
def _powers(d):
    """`d^-0.75` and `1/d`."""
    root = tl.rsqrt(d)
    return root * root * tl.rsqrt(root), root * root


@triton.jit
def _across_channels(x, channel, COLUMN: tl.constexpr, GROUP: tl.constexpr):
    """Sums over 5 channels of a column. They pass between threads, and not through memory."""
    place = (channel + COLUMN) % COLUMN  # a halo's channels can be negative
    left, right = _shifted(x, place, -1, COLUMN, GROUP), _shifted(x, place, 1, COLUMN, GROUP)
    total = x + left + right
    return (
        total + _shifted(left, place, -1, COLUMN, GROUP) + _shifted(right, place, 1, COLUMN, GROUP)
    )


@triton.jit
def _shifted(x, place, BY: tl.constexpr, COLUMN: tl.constexpr, GROUP: tl.constexpr):
    """Each channel's neighbour to the left (-1) or right (1), or 0 past its column's edge.

    A thread holds `GROUP` channels side by side. Only one of them has its neighbour in another
    thread, and splitting into even and odd channels finds that one without moving the others.
    """
    if GROUP > 1:
        even, odd = _even_and_odd(x)
        half_place = _even_and_odd(place)[0] // 2
        if BY < 0:
            shifted = tl.interleave(_shifted(odd, half_place, BY, COLUMN // 2, GROUP // 2), even)
        else:
            shifted = tl.interleave(odd, _shifted(even, half_place, BY, COLUMN // 2, GROUP // 2))
    else:
        # Lanes that wrap around the tile lie in the halo or in another column.
        source = (tl.arange(0, x.shape[1])[None, :] + BY) & (x.shape[1] - 1)
        neighbour = tl.gather(x, tl.broadcast_to(source, x.shape), 1)
        shifted = tl.where((place + BY >= 0) & (place + BY < COLUMN), neighbour, 0)
    return shifted


@triton.jit
def _even_and_odd(x):
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))


@triton.jit
def _around(
    x, row, column, real, DOWN: tl.constexpr, ACROSS: tl.constexpr,
    CHANNELS: tl.constexpr, SIDE: tl.constexpr, SQUARED: tl.constexpr,
):  # fmt: skip
    """Sums over the 5×5 positions around the one that lies `DOWN` and `ACROSS` from `x`.

    Neighbouring calls spell their common positions alike, so the compiler loads those once.
    """
    total = tl.zeros(real.shape, tl.float32)
    for down in tl.static_range(DOWN - 2, DOWN + 3):
        inside = real & (row + down >= 0) & (row + down < SIDE)
        strip = tl.zeros(real.shape, tl.float32)
        for right in tl.static_range(ACROSS - 2, ACROSS + 3):
            there = inside & (column + right >= 0) & (column + right < SIDE)
            value = tl.load(x + (down * SIDE + right) * CHANNELS, there, 0).to(tl.float32)
            strip += value * value if SQUARED else value
        total += strip
    return total


@triton.jit
def _unpool(
    gradient, winners, factors, pixel, channel, real,
    CHANNELS: tl.constexpr, SIDE: tl.constexpr, POOL: tl.constexpr,
):  # fmt: skip
    """Each pixel gathers from the pools that it won: up to four, where they overlap."""
    POOLED: tl.constexpr = (SIDE - POOL) // 2 + 1
    image, row, column = _position(pixel, SIDE)
    last = _address((image * POOLED + row // 2) * POOLED + column // 2, channel, CHANNELS)
    total = tl.zeros(real.shape, tl.float32)
    for up in tl.static_range(POOL - 1):
        for back in tl.static_range(POOL - 1):
            down, across = row % 2 + 2 * up, column % 2 + 2 * back
            covers = (down < POOL) & (row // 2 >= up) & (row // 2 - up < POOLED)
            covers &= (across < POOL) & (column // 2 >= back) & (column // 2 - back < POOLED)
            at = last - (up * POOLED + back) * CHANNELS
            share = tl.load(gradient + at, real & covers, 0).to(tl.float32)
            if factors is not None:
                share *= tl.load(factors + at, real & covers, 0).to(tl.float32)
            won = tl.load(winners + at, real & covers, 0) == (down * POOL + across).to(tl.int8)
            total += tl.where(won, share, 0)
    return total
