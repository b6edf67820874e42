"""Random numbers that depend only on a seed and a counter, by Philox4x32-10."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._functions import cos, log, sqrt
from tileweave.lang.ops._scalars import as_index, is_number
from tileweave.lang.ops._tiles import Lane, mapped
from tileweave.lang.ops._trace import current
from tileweave.lang.ops._values import Operand, Tile

_MULTIPLIERS = (0xD2511F53 - (1 << 32), 0xCD9E8D57 - (1 << 32))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _signed(word: Any) -> Any:
    return (word % (1 << 32) + (1 << 31)) % (1 << 32) - (1 << 31)


def _high(x: Lane, factor: int) -> Lane:
    """The upper word of the product, without signs."""
    operands = [x.value, x.like(factor).value]
    return Lane(current().builder.op("arith.mului_extended", operands, ["i32"] * 2)[1])


def philox(seed: Any, counter: Sequence[Any]) -> tuple[Tile, ...]:
    """Four words for four. Each is a tile of integers, or the low 32 bits of a number."""
    tiles = [each for each in counter if not is_number(each)]
    are_integers = all(isinstance(x, Operand) and x.dtype.is_integer for x in tiles)
    if len(counter) != 4 or not tiles or not are_integers:
        raise TypeError(
            f"the counters are {tiles}, but must be a tile of integers, such as arange(64) + i"
        )
    key = as_index(seed, "the seed"), seed // (1 << 32)
    zero = sum(each.astype(dt.i32) & 0 for each in tiles)
    a, b, c, d = (
        zero + (_signed(as_index(x, "a counter")) if is_number(x) else x.astype(dt.i32))
        for x in counter
    )
    for step in range(10):
        low, high = (_signed(half + step * by) for half, by in zip(key, _KEY_STEPS, strict=True))
        first, second = (
            Tile(mapped(functools.partial(_high, factor=by), dt.i32, x._tile()))
            for x, by in zip((a, c), _MULTIPLIERS, strict=True)
        )
        a, b, c, d = second ^ b ^ low, c * _MULTIPLIERS[1], first ^ d ^ high, a * _MULTIPLIERS[0]
    return a, b, c, d


def _words(seed: Any, counters: Operand, stream: Any) -> tuple[Tile, ...]:
    return philox(seed, (counters, 0, as_index(stream, "the stream"), stream // (1 << 32)))


def _uniform(bits: Tile) -> Tile:
    return (bits >> 8 & 0xFFFFFF) * 2.0**-24


def randint(seed: Any, counters: Operand, stream: Any = 0) -> Tile:
    """32 random bits for each counter."""
    return _words(seed, counters, stream)[0]


def rand(seed: Any, counters: Operand, stream: Any = 0) -> Tile:
    """Uniform in [0, 1)."""
    return _uniform(randint(seed, counters, stream))


def randn(seed: Any, counters: Operand, stream: Any = 0) -> Any:
    """Normal, by Box and Muller's method."""
    u, v = map(_uniform, _words(seed, counters, stream)[:2])
    return sqrt(log(1 - u) * -2) * cos(v * (2 * math.pi))
