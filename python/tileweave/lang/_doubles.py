"""exp, log and sqrt of a double, from the four operations that every scalar unit has."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tileweave.lang._scalars import Scalar, combine, select

# They add up to more than the 1,074 halvings that lead to the least double.
_STEPS = (512, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1)
# Adding this rounds to a whole number.
_ROUNDER = 1.5 * 2.0**52
# The first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")


def _series(x: Scalar, coefficients: Sequence[float]) -> Any:
    """From the lowest power up."""
    return functools.reduce(lambda total, next_one: total * x + next_one, coefficients[::-1])


def _normalised(x: Any, unit: int) -> tuple[Any, Any]:
    """m from 1 to 2^unit, and the multiple e of `unit` for which x is m · 2^e."""
    exponent: Any = 0.0
    for step in (each for each in _STEPS if each >= unit):
        is_large, is_small = x >= 2.0**step, x < 2.0 ** (unit - step)
        x = x * select(is_large, 2.0**-step, select(is_small, 2.0**step, 1.0))
        exponent = exponent + select(is_large, float(step), select(is_small, -float(step), 0.0))
    return x, exponent


def _scaled(x: Any, exponent: Any) -> Any:
    left, shrinks = abs(exponent), exponent < 0
    for step in _STEPS:
        takes = left >= step
        x = x * select(takes, select(shrinks, 2.0**-step, 2.0**step), 1.0)
        left = select(takes, left - step, left)
    return x


def _within_domain(x: Scalar, result: Any, at_zero: Any) -> Any:
    edge = select(x == 0, at_zero, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), result, edge)


def exp(x: Scalar) -> Any:
    x = combine("max", combine("min", x, 710.0), -746.0)
    n = x * (1 / math.log(2)) + _ROUNDER - _ROUNDER
    rest = x - n * _LN2_HIGH - n * _LN2_LOW
    return _scaled(_series(rest, [1 / math.factorial(k) for k in range(14)]), n)


def log(x: Scalar) -> Any:
    """e · ln(2) + 2 · atanh((m - 1) / (m + 1)), with m within a factor of √2 of 1."""
    m, exponent = _normalised(x, 1)
    is_high = m > math.sqrt(2)
    m, exponent = select(is_high, m * 0.5, m), select(is_high, exponent + 1, exponent)
    s = (m - 1) / (m + 1)
    atanh = s * _series(s * s, [2 / (2 * k + 1) for k in range(11)])
    return _within_domain(x, exponent * _LN2_HIGH + (exponent * _LN2_LOW + atanh), -math.inf)


def sqrt(x: Scalar) -> Any:
    m, exponent = _normalised(x, 2)
    # The first guess is within 6%, and each of Newton's steps doubles its digits.
    root = (m + 2) / 3
    for _ in range(5):
        root = (root + m / root) * 0.5
    return _within_domain(x, _scaled(root, exponent * 0.5), x)
