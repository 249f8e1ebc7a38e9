"""BatchNorm, the sum and the activation in Triton, for up to three segments at once. A row is a pixel's channels.

Each direction takes three launches: sums over parts of each segment, their totals, and the result. Nothing is added
atomically, so results repeat. The segments end at the rows `first`, `second` and `rows`.
"""

import triton
import triton.language as tl

from backbone.kernels.triton_programs import LOWEST, keys_of, kth_key

VARYING = ["first", "second", "rows", "parts", "k"]  # no compilation depends on the batch


@triton.jit
def _bounds(segment: tl.tensor, first: tl.tensor, second: tl.tensor, rows: tl.tensor) -> tuple[tl.tensor, ...]:
    start = tl.where(segment == 0, 0, tl.where(segment == 1, first, second))
    return start, tl.where(segment == 0, first, tl.where(segment == 1, second, rows))


@triton.jit
def _tile(
    top: tl.tensor, end: tl.tensor, channel: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The places of these channels in the rows from `top`, and which of them exist."""
    row = top + tl.arange(0, ROWS)[:, None]
    # Four values at a time, whatever their type: threads then hold the same places of every tensor.
    return tl.max_contiguous(row * channels + channel, [1, 4]), (row < end) & (channel < channels)


@triton.jit
def _floats(pointer: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask=inside, other=0).to(tl.float32)


@triton.jit
def _passed(dy: tl.tensor, won: tl.tensor, place: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """The gradient behind the activation."""
    gradient = _floats(dy + place, inside)
    if won is not None:
        gradient = tl.where(tl.load(won + place, mask=inside, other=0) != 0, gradient, 0.0)
    return gradient


@triton.jit(do_not_specialize=VARYING)
def sum_parts(
    x: tl.tensor,
    dy: tl.tensor,
    won: tl.tensor,
    mean: tl.tensor,
    sums: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The sums of g and of g u, where u is x less a centre.

    Backward, g is the gradient and the centre is the mean. Forward, without `dy`, g is u, and the centre is the
    segment's first row: around it the variance does not cancel away, however large the mean.
    """
    part, parts, segment = tl.program_id(0), tl.num_programs(0), tl.program_id(2)
    start, end = _bounds(segment, first, second, rows)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    is_channel = channel < channels
    if dy is None:
        centre = _floats(x + start * channels + channel, is_channel)
    else:
        centre = _floats(mean + segment * channels + channel, is_channel)
    plain, products = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    top = start + part * ROWS
    while top < end:
        place, inside = _tile(top, end, channel[None, :], channels, ROWS)
        u = tl.where(inside, _floats(x + place, inside) - centre[None, :], 0.0)
        g = u if dy is None else _passed(dy, won, place, inside)
        plain += g
        products += g * u
        top += parts * ROWS
    own = sums + (segment * parts + part) * 2 * channels + channel
    tl.store(own, tl.sum(plain, axis=0), mask=is_channel)
    tl.store(own + channels, tl.sum(products, axis=0), mask=is_channel)


@triton.jit
def _totals(
    sums: tl.tensor, segment: tl.tensor, parts: tl.tensor, channel: tl.tensor, channels: tl.tensor, PARTS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    part = tl.arange(0, PARTS)[:, None]
    own = sums + (segment * parts + part) * 2 * channels + channel[None, :]
    inside = (part < parts) & (channel[None, :] < channels)
    return tl.sum(_floats(own, inside), axis=0), tl.sum(_floats(own + channels, inside), axis=0)


@triton.jit(do_not_specialize=VARYING)
def statistics(
    x: tl.tensor,
    sums: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    batches: tl.tensor,
    momentum: tl.tensor,
    parts: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    SEGMENTS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each segment's mean and variance, which enter the running statistics in order."""
    channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = channel < channels
    kept_mean, kept_variance = _floats(running_mean + channel, inside), _floats(running_var + channel, inside)
    for segment in tl.static_range(SEGMENTS):
        start, end = _bounds(segment, first, second, rows)
        count = (end - start).to(tl.float32)
        total, squares = _totals(sums, segment, parts, channel, channels, PARTS)
        offset = total / count
        own_mean = _floats(x + start * channels + channel, inside) + offset
        own_variance = tl.abs(squares / count - offset * offset)
        tl.store(mean + segment * channels + channel, own_mean, mask=inside)
        tl.store(variance + segment * channels + channel, own_variance, mask=inside)
        kept_mean += momentum * (own_mean - kept_mean)
        kept_variance += momentum * (own_variance * count / (count - 1) - kept_variance)
    tl.debug_barrier()  # several threads may hold one channel: all have read it before one writes
    tl.store(running_mean + channel, kept_mean, mask=inside)
    tl.store(running_var + channel, kept_variance, mask=inside)
    if batches is not None:
        tl.store(batches, tl.load(batches) + SEGMENTS, mask=tl.program_id(0) == 0)


@triton.jit(do_not_specialize=VARYING)
def normalise(
    x: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    won: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eps: tl.tensor,
    k: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    rows: tl.tensor,
    CHANNELS: tl.constexpr,
    RELU: tl.constexpr,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The output. Winners are chosen among the values as rounded to its type; `won` marks them."""
    start, end = _bounds(tl.program_id(1), first, second, rows)
    channel = tl.arange(0, BLOCK)[None, :]
    place, inside = _tile(start + tl.program_id(0) * ROWS, end, channel, CHANNELS, ROWS)
    own, is_channel = tl.program_id(1) * CHANNELS + channel, channel < CHANNELS
    scale = _floats(weight + channel, is_channel) * tl.rsqrt(_floats(variance + own, is_channel) + eps)
    y = (_floats(x + place, inside) - _floats(mean + own, is_channel)) * scale + _floats(bias + channel, is_channel)
    if residual is not None:
        y += _floats(residual + place, inside)
    y = y.to(out.dtype.element_ty).to(tl.float32)
    if k is not None or RELU:
        keys = keys_of(y.to(tl.int32, bitcast=True) >> (32 - BITS), inside, BITS)
        if k is None:
            stays = keys > 0
        else:  # the rows are whole, so nothing more is loaded
            stays = keys >= kth_key(keys, x, place, inside, k, BLOCK, RELU, BITS, ROWS, BLOCK)[:, None]
        stays = stays | (keys == LOWEST)  # NaN
        y = tl.where(stays, y, 0.0)
        if won is not None:
            tl.store(won + place, stays.to(tl.int8), mask=inside)
    tl.store(out + place, y, mask=inside)


@triton.jit(do_not_specialize=VARYING)
def parameter_gradients(
    sums: tl.tensor,
    variance: tl.tensor,
    totals: tl.tensor,
    dweight: tl.tensor,
    dbias: tl.tensor,
    eps: tl.tensor,
    parts: tl.tensor,
    channels: tl.tensor,
    SEGMENTS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each segment's `totals` of the sums, and from all of them the gradients of the weight and the bias."""
    channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = channel < channels
    of_weight, of_bias = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for segment in tl.static_range(SEGMENTS):
        plain, products = _totals(sums, segment, parts, channel, channels, PARTS)
        tl.store(totals + 2 * segment * channels + channel, plain, mask=inside)
        tl.store(totals + (2 * segment + 1) * channels + channel, products, mask=inside)
        of_weight += products * tl.rsqrt(_floats(variance + segment * channels + channel, inside) + eps)
        of_bias += plain
    tl.store(dweight + channel, of_weight, mask=inside)
    tl.store(dbias + channel, of_bias, mask=inside)


@triton.jit(do_not_specialize=VARYING)
def input_gradients(
    x: tl.tensor,
    dy: tl.tensor,
    won: tl.tensor,
    dx: tl.tensor,
    dresidual: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    totals: tl.tensor,
    eps: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    rows: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`totals` is None in eval mode, where the statistics do not depend on `x`."""
    segment, channel = tl.program_id(2), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    start, end = _bounds(segment, first, second, rows)
    place, inside = _tile(start + tl.program_id(0) * ROWS, end, channel, channels, ROWS)
    own, is_channel, count = segment * channels + channel, channel < channels, end - start
    inverse = tl.rsqrt(_floats(variance + own, is_channel) + eps)
    g = _passed(dy, won, place, inside)
    if dresidual is not None:
        tl.store(dresidual + place, g, mask=inside)
    if totals is not None:
        own_totals = totals + 2 * segment * channels + channel
        slope = _floats(own_totals + channels, is_channel) * inverse * inverse / count
        u = _floats(x + place, inside) - _floats(mean + own, is_channel)
        g -= _floats(own_totals, is_channel) / count + slope * u
    tl.store(dx + place, g * (inverse * _floats(weight + channel, is_channel)), mask=inside)
