"""For references whose definitions round on the way. None of it uses the kernels' code.

A value that lies next to a tie may round either way after a sum in FP32. So each comes with its
*slack*, which bounds that error, and a result that depends on such a value is masked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tileweave.operators._references import E2M1, E4M3, up2, wide

#: The slack of a short formula, as a share of its terms.
SHORT = 2.0**-21


def bf16(x: Any) -> Any:
    return wide(np.asarray(x).astype(ml_dtypes.bfloat16))


def e4m3(x: Any) -> Any:
    return wide(np.clip(x, -448, 448).astype(E4M3))


def rounded(x: Any, slack: Any, rounding: Callable[[Any], Any] = bf16) -> tuple[Any, Any]:
    """And how far the result may move, which is mostly 0."""
    return rounding(x), abs(rounding(x + slack) - rounding(x - slack))


def product(a: Any, b: Any) -> tuple[Any, Any]:
    """a @ bᵀ and its slack."""
    return a @ b.T, 2.0**-24 * (16 + 4 * a.shape[-1] ** 0.5) * np.sqrt((a * a) @ (b * b).T)


def rms(x: Any, slack: Any, gamma: Any, eps: float) -> tuple[Any, Any]:
    squares = (x * x).mean(-1, keepdims=True) + eps
    y, moved = x * gamma / np.sqrt(squares), (abs(x) * slack).mean(-1, keepdims=True) / squares
    return y, slack * abs(gamma) / np.sqrt(squares) + abs(y) * (moved + SHORT)


def rope(x: Any, slack: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """Of the last channels."""
    y, moved, first = x.copy(), slack + np.zeros(x.shape), x.shape[-1] - cos.shape[-1]
    sizes = moved + SHORT * abs(x)
    for own, other, sign in ((0, 1, -1), (1, 0, 1)):
        at, partner = np.s_[..., first + own :: 2], np.s_[..., first + other :: 2]
        c, s = wide(cos)[..., own::2], wide(sin)[..., own::2]
        y[at] = x[at] * c + sign * x[partner] * s
        moved[at] = sizes[at] * abs(c) + sizes[partner] * abs(s)
    return y, moved


def masked(x: Any, spread: Any) -> Any:
    """Where it may move by more than a small part of BF16's rounding."""
    return np.ma.array(x, mask=spread > 2.0**-10 * abs(x))


def q8_scale(top: Any) -> Any:
    return up2(np.maximum(top, np.float32(1e-4)) / 448)


def e2m1(size: Any, ties_to_zero: bool = False) -> Any:
    """Of magnitudes."""
    edges = (E2M1[:7] + E2M1[1:8]) / 2
    below, above = (np.searchsorted(edges, size, side) for side in ("left", "right"))
    return E2M1[below if ties_to_zero else np.where(below % 2, above, below)]


class Quantized(NamedTuple):
    #: Masked, as are the scales, which are E8M0 bytes.
    codes: Any
    scales: Any
    values: Any
    spread: Any

    def bytes(self, is_fp4: bool = False) -> Any:
        codes, mask = self.codes.data, np.ma.getmaskarray(self.codes)
        if not is_fp4:
            return np.ma.array(codes.astype(E4M3).view(np.uint8), mask=mask)
        nibbles = np.searchsorted(E2M1[:8], abs(codes)) + 8 * np.signbit(codes)
        pairs = (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).astype(np.uint8)
        return np.ma.array(pairs, mask=mask[..., ::2] | mask[..., 1::2])


def quantized(
    x: Any,
    slack: Any,
    scale_of: Callable[[Any], Any] = q8_scale,
    nearest: Callable[[Any], Any] = e4m3,
    before: Callable[[Any], Any] = wide,
) -> Quantized:
    """Each 32 of the last axis, after a rounding `before`. A scale of 0 makes its block zeros."""

    def once(size: Any) -> tuple[Any, Any]:
        size = before(np.maximum(size, 0))
        scales = scale_of(size.reshape(*x.shape[:-1], x.shape[-1] // 32, 32).max(-1)).repeat(32, -1)
        return nearest(size / np.where(scales == 0, np.inf, scales)), scales

    (low, least), (codes, scales), (high, most) = (once(abs(x) + k * slack) for k in (-1, 0, 1))
    codes, is_open = np.copysign(codes, x), (low != high) | (least != most) | (abs(x) < slack)
    exponents = np.maximum(np.log2(np.maximum(scales[..., ::32], 2.0**-127)) + 127, 0)
    # The definitions say nothing of a block that is not finite.
    is_spoilt = ~np.isfinite(x + slack).reshape(*exponents.shape, 32).all(-1)
    values = np.where(is_spoilt.repeat(32, -1), np.nan, codes * scales)
    return Quantized(
        np.ma.array(codes, mask=is_open | is_spoilt.repeat(32, -1)),
        np.ma.array(exponents.astype(np.uint8), mask=(least != most)[..., ::32] | is_spoilt),
        values,
        abs(high * most - abs(values)) + abs(abs(values) - low * least),
    )


def with_rows(cache: Any, slots: Any, rows: Any) -> Any:
    """A copy of [pages, size, 1, width] in which those slots begin with the rows."""
    result = np.ma.array(cache.copy(), mask=False)
    for slot, row in zip(slots, rows, strict=True):
        if slot >= 0:
            result[(*divmod(slot, cache.shape[1]), 0, slice(len(row)))] = row
    return result


def fp8_attention(scores: Any, values: Any, steps: list[Any], p_scale: float) -> tuple[Any, Any]:
    """The output and lse, if the weights of each step's keys are rounded to E4M3 together.

    A score of -inf is no term.
    """
    rows = len(scores)
    top, total = np.full((rows, 1), -1e300), np.zeros((rows, 1))
    out, spread = np.zeros((2, rows, values.shape[1]))
    for keys in steps:
        own, before = scores[:, keys], top
        top = np.maximum(top, own.max(1, keepdims=True, initial=-np.inf))
        powers, decay = p_scale * np.exp(own - top), np.exp(before - top)
        weights, moved = rounded(powers, powers * 2.0**-17, e4m3)
        is_nan = np.isnan(values[keys])
        known = np.where(is_nan, 0, values[keys])
        out = out * decay + np.where((own > -np.inf) @ is_nan, np.nan, weights @ known)
        spread, total = spread * decay + moved @ abs(known), total * decay + powers.sum(1)[:, None]
    divisor = np.where(total == 0, 1, total)
    lse = np.where(total == 0, np.finfo(np.float32).min, top + np.log(divisor / p_scale))
    return np.ma.array(out / divisor, mask=spread / divisor > 2.0**-14), lse[:, 0]
