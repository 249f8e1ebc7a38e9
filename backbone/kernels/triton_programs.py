"""k-WTA in Triton. The programs see floats as integers of the same width, so they cannot round.

Triton reads annotations as code, and on Python 3.10 it refuses those from `typing`.
"""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-(2**31))  # below the key of any number


@triton.jit
def keys_of(bits: tl.tensor, inside: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Integers that are ordered as the floats with these bits are. Both zeros have the key 0, and NaN has LOWEST."""
    magnitude = bits & ((1 << (BITS - 1)) - 1)
    is_number = magnitude <= (0xFF << (BITS - 9))
    return tl.where(inside & is_number, tl.where(bits < 0, -magnitude, magnitude), LOWEST)


@triton.jit
def _load(
    x: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    start: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    BITS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """A block's bits and keys, where they lie, and which of them exist."""
    channel = start + tl.arange(0, BLOCK)[None, :]
    place, inside = row * CHANNELS + channel, is_row & (channel < CHANNELS)
    bits = tl.load(x + place, mask=inside, other=0).to(tl.int32)
    return bits, keys_of(bits, inside, BITS), place, inside


@triton.jit
def _count(
    level: tl.tensor,
    keys: tl.tensor,
    x: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    BITS: tl.constexpr,
) -> tl.tensor:
    """How many of each row's keys reach its `level`. `keys` are the first block's, which stay in registers."""
    reached = (keys >= level[:, None]).to(tl.int32)
    for start in range(BLOCK, CHANNELS, BLOCK):
        further = _load(x, row, is_row, start, CHANNELS, BLOCK, BITS)[1]
        reached += (further >= level[:, None]).to(tl.int32)
    return tl.sum(reached, axis=1)


@triton.jit
def kth_key(
    keys: tl.tensor,
    x: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    k: tl.tensor,
    CHANNELS: tl.constexpr,
    RELU: tl.constexpr,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The highest level that k keys of each row reach, and at least 0 if `RELU`: found bit by bit, the sign first."""
    threshold = tl.zeros((ROWS,), tl.int32)
    if RELU:  # count first: with fewer than k positive values in each row, it is 0
        search = tl.max(_count(threshold + 1, keys, x, row, is_row, CHANNELS, BLOCK, BITS), axis=0) >= k
    else:
        search = True
        enough = _count(threshold, keys, x, row, is_row, CHANNELS, BLOCK, BITS) >= k
        threshold = tl.where(enough, threshold, -(1 << (BITS - 1)))
    if search:
        bit = tl.full((ROWS,), 1 << (BITS - 2), tl.int32)
        for _ in range(BITS - 1):
            enough = _count(threshold + bit, keys, x, row, is_row, CHANNELS, BLOCK, BITS) >= k
            threshold = tl.where(enough, threshold + bit, threshold)
            bit = bit >> 1
    return threshold


@triton.jit(do_not_specialize=["rows", "k"])  # one compilation for each width, whatever the batch
def select(
    x: tl.tensor,
    out: tl.tensor,
    won: tl.tensor,
    rows: tl.tensor,
    k: tl.tensor,
    CHANNELS: tl.constexpr,
    RELU: tl.constexpr,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Zero what lies below each row's k-th largest value, or below 0 if `RELU`. `won` marks what stays."""
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    is_row = row < rows
    keys = _load(x, row, is_row, 0, CHANNELS, BLOCK, BITS)[1]
    threshold = kth_key(keys, x, row, is_row, k, CHANNELS, RELU, BITS, ROWS, BLOCK)
    for start in range(0, CHANNELS, BLOCK):
        bits, own_keys, place, inside = _load(x, row, is_row, start, CHANNELS, BLOCK, BITS)
        stays = (own_keys >= threshold[:, None]) | (own_keys == LOWEST)
        tl.store(out + place, tl.where(stays, bits, 0).to(out.dtype.element_ty), mask=inside)
        tl.store(won + place, stays.to(tl.int8), mask=inside)


@triton.jit
def pass_winners(gradient: tl.tensor, won: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """The gradient where `won`, and 0 elsewhere."""
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = place < size
    bits = tl.load(gradient + place, mask=inside, other=0)
    stays = tl.load(won + place, mask=inside, other=0) != 0
    tl.store(out + place, tl.where(stays, bits, tl.zeros_like(bits)), mask=inside)
