"""What is known of a tile of integers, so that bit operations give NumPy's bits or are refused.

Tiles are computed in i32, and NumPy computes in its operands' type. `<<` and `~` can leave a narrow
type. Sums, products and further bit operations then still agree in the low bits, and nothing else
does.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._scalars import Scalar, bounds, is_number, to_integer

_Range = tuple[int, int]
_KEEP_LOW_BITS = ("add", "sub", "mul", "and", "or", "xor", "not", "shl")
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": max,
    "min": min,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "not": lambda x, _: ~x,
}
# How a store to a narrow type takes what it cannot hold. A shift of 32 bits may be either.
NUMBER, PATTERN, EITHER = "number", "pattern", "either"


def range_of(dtype: dt.DType) -> _Range:
    half = 1 << 8 * dtype.bytes - 1
    return (0, 2 * half - 1) if dtype is dt.u8 else (-half, half - 1)


@dataclass(frozen=True)
class Bits:
    least: int
    most: int
    #: What NumPy would compute in. A number takes the type of the tile that it meets.
    natural: dt.DType | None
    meaning: str = NUMBER
    #: The operator by which it may have left that type.
    spilled_by: str = ""
    #: It is a sum or a product along an axis, and may not fit in 32 bits.
    has_wrapped: bool = False

    def fits(self, dtype: dt.DType) -> bool:
        least, most = range_of(dtype)
        return least <= self.least and self.most <= most


def _within_32(least: int, most: int, natural: dt.DType | None) -> Bits:
    bits = Bits(least, most, natural)
    return bits if bits.fits(dt.i32) else Bits(*range_of(dt.i32), natural)


def of(operand: Any) -> Bits:
    if not is_number(operand):
        known: Bits | None = getattr(operand, "bits", None)
        if operand.dtype is dt.boolean:
            return Bits(0, 1, dt.i32)
        return known or Bits(*range_of(operand.dtype), operand.dtype)
    if isinstance(operand, Scalar) and operand._kind == "i1":
        return Bits(0, 1, None)
    return _within_32(*bounds(to_integer(operand)), None)


def _natural(parts: Sequence[Bits]) -> dt.DType:
    types = {part.natural for part in parts if part.natural}
    widest = max(types, key=lambda dtype: dtype.bytes, default=dt.i32)
    natural = dt.i16 if len(types) > 1 and widest.bytes == 1 else widest
    # NumPy refuses a constant that the type cannot hold, so the kernel counts on 32 bits.
    constants = [part for part in parts if not part.natural and part.least == part.most]
    return natural if all(part.fits(natural) for part in constants) else dt.i32


def refuse_spilled(bits: Bits, use: str, operators: Sequence[str] = ("<<", "~")) -> None:
    if bits.spilled_by in operators and bits.natural is not None:
        raise TypeError(
            f"`{bits.spilled_by}` may have left the {8 * bits.natural.bytes} bits of "
            f"{bits.natural}, and tiles are computed in 32, so {use} would differ from NumPy's. "
            f"For NumPy's, write astype({bits.natural}) after the `{bits.spilled_by}`; for 32 "
            "bits, astype(i32) before it"
        )


def refuse_widening(operand: Any) -> None:
    """`x << 4` is how bytes are joined into a wider number, but `~x` would turn negative."""
    if not is_number(operand) and operand.bits:
        refuse_spilled(operand.bits, "a wider type", ["~"])


def _range(name: str, a: Bits, b: Bits) -> _Range:
    if name in ("shl", "shr") and not 0 <= b.least <= b.most < 32:
        return (min(a.least, 0), max(a.most, 0)) if name == "shr" else range_of(dt.i64)
    if name in _MONOTONIC:
        corners = [_MONOTONIC[name](x, y) for x in (a.least, a.most) for y in (b.least, b.most)]
        return min(corners), max(corners)
    if name == "and" and (masks := [part.most for part in (a, b) if part.least >= 0]):
        return 0, min(masks)
    power = 1 << max(max(part.most, ~part.least).bit_length() for part in (a, b))
    return (0 if min(a.least, b.least) >= 0 else -power), power - 1


def combined(name: str, left: Any, right: Any) -> Bits:
    a, b = of(left), of(right)
    natural = _natural([a] if name == "not" else [a, b])
    if name == "shl" and b.least >= 8 * natural.bytes:
        natural = dt.i32
    spills = []
    for part in (a, b):
        if name not in _KEEP_LOW_BITS or (name == "shl" and part is b):
            refuse_spilled(part, {"shr": "`>>`", "shl": "a shift by it"}.get(name, f"{name}imum()"))
        elif part.natural and part.natural.bytes < natural.bytes and name != "and":
            refuse_spilled(part, "a wider type", ["~"])
        elif part.natural and part.natural.bytes == natural.bytes:
            spills.append(part.spilled_by)
        elif not _within_32(*_range(name, a, b), None).fits(part.natural or dt.i32):
            refuse_spilled(part, "a wider type", ["~"])
    result = _within_32(*_range(name, a, b), natural)
    spills.append({"shl": "<<", "not": "~"}.get(name, ""))
    spilled_by = "" if result.fits(natural) else max(spills)
    if spilled_by or name in ("and", "or", "xor", "not"):
        return replace(result, meaning=PATTERN, spilled_by=spilled_by)
    return replace(result, meaning=EITHER if name in ("shl", "shr") else NUMBER)


def chosen(operands: Sequence[Any]) -> Bits:
    """Of a tile whose elements come from any of these."""
    parts = list(map(of, operands))
    natural = _natural(parts)
    for part in parts:
        if part.natural and part.natural.bytes < natural.bytes:
            refuse_spilled(part, "a wider type", ["~"])
    # Bytes mean the same either way.
    meanings = {part.meaning for part in parts if part.least < -128 or part.most > 255}
    meanings = meanings or {part.meaning for part in parts} - {NUMBER} or {NUMBER}
    return Bits(
        min(part.least for part in parts),
        max(part.most for part in parts),
        natural,
        meanings.pop() if len(meanings) == 1 else EITHER,
        max((part.spilled_by for part in parts if part.natural is natural), default=""),
        any(part.has_wrapped for part in parts),
    )


def reduced(name: str, tile: Any, count: int) -> Bits:
    """Over at most `count` elements, or none."""
    bits = of(tile)
    if name in ("max", "min"):
        refuse_spilled(bits, f"{name}()")
        return replace(bits, meaning=NUMBER)
    refuse_widening(tile)
    largest = max(bits.most, -bits.least, 1)
    reach = largest * count if name == "sum" else largest ** min(count, 32)
    result = _within_32(-reach * (bits.least < 0), reach, dt.i32)
    return replace(result, has_wrapped=bits.has_wrapped or reach >= 1 << 31)


def keeps_low_bits(bits: Bits, dtype: dt.DType, is_store: bool) -> bool:
    """Whether a conversion to these integers must wrap. Otherwise it saturates."""
    if bits.natural and bits.natural.bytes < dtype.bytes:
        refuse_spilled(bits, "a wider type", ["~"])
    if is_store and dtype is dt.i64 and bits.has_wrapped:
        raise TypeError(
            "tiles are summed and multiplied in 32 bits, which this one may not fit. If it does, "
            "write astype(i64); if not, add up numbers, which have 64"
        )
    if bits.fits(dtype):
        return False
    if is_store and bits.meaning == EITHER:
        raise TypeError(
            f"this comes from a shift or from bit operations, and may not fit {dtype}. Write "
            f"`& {(1 << 8 * dtype.bytes) - 1:#x}` to keep its low bits, as NumPy would, or "
            f"astype({dtype}) to saturate it"
        )
    return bits.meaning == PATTERN


def stored(number: Any, dtype: dt.DType) -> Any:
    """A number as an element of a narrow type takes it."""
    if not dtype.is_integer or dtype.bytes >= 4 or isinstance(number, float):
        return number
    least, most = range_of(dtype)
    if not isinstance(number, Scalar) and not least <= number <= most:
        raise OverflowError(f"{number} does not fit {dtype}, which holds {least} to {most}")
    is_pattern = isinstance(number, Scalar) and number._is_pattern
    return ((number - least) & (most - least)) + least if is_pattern else number
