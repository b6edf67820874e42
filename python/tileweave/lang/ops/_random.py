"""Random numbers that depend only on a seed and a counter, by Philox4x32-10."""

from __future__ import annotations

import math
from typing import Any

from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._functions import cos, log, sqrt
from tileweave.lang.ops._scalars import as_index, lower
from tileweave.lang.ops._tiles import Lane, mapped
from tileweave.lang.ops._trace import current
from tileweave.lang.ops._values import Operand, Tile

_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _signed(word: Any) -> Any:
    return (word % (1 << 32) + (1 << 31)) % (1 << 32) - (1 << 31)


def _product(x: Lane, factor: int) -> list[Lane]:
    """The low and the high word, without signs."""
    operands = [x.value, x.like(_signed(factor)).value]
    return list(map(Lane, current().builder.op("arith.mului_extended", operands, ["i32"] * 2)))


def _word(seed: Any, counters: Operand, stream: Any, index: int) -> Tile:
    """The key is the seed. The counter's first word is the tile's, and its last two the stream."""
    if not isinstance(counters, Operand) or not counters.dtype.is_integer:
        raise TypeError(
            f"the counters are {counters!r}, but must be a tile of integers, such as arange(64) + i"
        )
    wide = as_index(seed, "the seed"), as_index(stream, "the stream")
    halves = [lower(_signed(half), "i32") for each in wide for half in (each, each // (1 << 32))]

    def rounds(a: Lane, low: Lane, high: Lane, c: Lane, d: Lane) -> Lane:
        b = a.like(0)
        for _ in range(10):
            (new_d, first), (new_b, second) = (
                _product(a, _MULTIPLIERS[0]),
                _product(c, _MULTIPLIERS[1]),
            )
            a, b, c, d = second ^ b ^ low, new_b, first ^ d ^ high, new_d
            low, high = low + _signed(_KEY_STEPS[0]), high + _signed(_KEY_STEPS[1])
        return (a, b)[index]

    return Tile(mapped(rounds, dt.i32, counters.astype(dt.i32)._tile(), *halves))


def _uniform(bits: Tile) -> Tile:
    return (bits >> 8 & 0xFFFFFF) * 2.0**-24


def randint(seed: Any, counters: Operand, stream: Any = 0) -> Tile:
    """32 random bits for each counter."""
    return _word(seed, counters, stream, 0)


def rand(seed: Any, counters: Operand, stream: Any = 0) -> Tile:
    """Uniform in [0, 1)."""
    return _uniform(randint(seed, counters, stream))


def randn(seed: Any, counters: Operand, stream: Any = 0) -> Any:
    """Normal, by Box and Muller's method."""
    angle = _uniform(_word(seed, counters, stream, 1)) * (2 * math.pi)
    return sqrt(log(1 - rand(seed, counters, stream)) * -2) * cos(angle)
