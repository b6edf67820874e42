from typing import Any

import tileweave.lang as tl

_LOW = 0xFFFF
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
#: After so many counters, the second word starts again and the upper two go on.
_PERIOD = 16384


def signed(word: Any) -> Any:
    return (word + (1 << 31)) % (1 << 32) - (1 << 31)


def _upper(x: tl.Tile) -> tl.Tile:
    return x >> 16 & _LOW


def _multiply(x: tl.Tile, factor: int) -> tuple[tl.Tile, tl.Tile]:
    """The high and the low word of the product, without signs."""
    high, low, (top, bottom) = _upper(x), x & _LOW, divmod(factor, 1 << 16)
    middle = high * bottom + _upper(low * bottom)
    return high * top + _upper(middle) + _upper(low * top + (middle & _LOW)), x * signed(factor)


@tl.kernel(" -> count 8: i32!", cpu={"size": 256})
def random_bits(
    bits: tl.Tensor, key_low: int, key_high: int, offset: int, *, size: int = 128
) -> None:
    """Each row gets 16 fields of 16 bits, from one counter of Philox4x32-10."""
    assert _PERIOD % size == 0, "a tile's counters must share their upper words"
    for n in tl.blocks(range(0, bits.shape[0], size)):
        out, upper = bits[n : n + size], offset + n // _PERIOD
        a, c, d = (
            tl.full((out.shape[0],), signed(word), tl.i32)
            for word in (0, upper, upper // (1 << 32))
        )
        b = tl.arange(out.shape[0]) + n % _PERIOD
        for step in tl.unroll(range(10)):
            (first, new_d), (second, new_b) = (
                _multiply(a, _MULTIPLIERS[0]),
                _multiply(c, _MULTIPLIERS[1]),
            )
            a, c = (
                second ^ b ^ signed(key_low + step * _KEY_STEPS[0]),
                first ^ d ^ signed(key_high + step * _KEY_STEPS[1]),
            )
            b, d = new_b, new_d
        for column, word in enumerate((a, b, c, d)):
            turned = word << 8 | (word >> 24 & 0xFF)
            out[:, 2 * column] = (_upper(word) | turned << 16).T
            out[:, 2 * column + 1] = (word & _LOW | turned & ~_LOW).T
