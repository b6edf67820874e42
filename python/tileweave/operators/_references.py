"""What the references share. None of it uses the kernels' code."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
NOT_FINITE = (np.inf, -np.inf, np.nan)


def wide(x: Any) -> Any:
    return 0.0 if x is None else np.asarray(x).astype(np.float64)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def up2(x: Any) -> Any:
    fraction, exponent = np.frexp(x)
    return np.where(np.isfinite(x), np.ldexp(1.0, exponent - (fraction == 0.5)), np.inf)


def _hifloat8(code: int) -> float:
    bits = f"{code & 0x7F:07b}"
    if code in (0, 0x80) or bits == "1101111":
        return {0: 0.0, 0x80: np.nan}.get(code, np.inf)
    if bits.startswith("0000"):
        return 2.0 ** (int(bits, 2) - 23)
    prefix, width = next(
        each
        for each in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0))
        if bits.startswith(each[0])
    )
    field, fraction = bits[len(prefix) :][:width], bits[len(prefix) + width :]
    exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if width else 0
    return float(2.0**exponent * (1 + int(fraction, 2) / 2 ** len(fraction)))


HIFLOAT8 = np.array([_hifloat8(code) * (-1 if code > 0x80 else 1) for code in range(256)])
#: The codes of the magnitudes in their order, and where each but the first begins.
HIFLOAT8_CODES = np.argsort(HIFLOAT8[:128])
_STEPS = np.minimum(HIFLOAT8[HIFLOAT8_CODES], 49152)
HIFLOAT8_EDGES = (_STEPS[1:] + _STEPS[:-1]) / 2


def from_hifloat8(codes: Any) -> Any:
    return HIFLOAT8[codes.view(np.uint8)]


def to_hifloat8(x: Any) -> Any:
    codes = HIFLOAT8_CODES[np.searchsorted(HIFLOAT8_EDGES, np.abs(x), side="right")]
    return np.where(np.isnan(x), 0x80, codes | 0x80 * ((x < 0) & (codes != 0))).astype(np.int8)


def dequantized(codes: Any, scales: Any, transposed: bool = False) -> Any:
    """[rows, K] from MX codes, in which bytes are pairs of FP4."""
    if codes.dtype == np.uint8:
        codes = E2M1[np.stack([codes & 15, codes >> 4], -1)].reshape(len(codes), 2 * codes.shape[1])
    values, scales = (wide(codes).T, scales.swapaxes(0, 1)) if transposed else (wide(codes), scales)
    powers = np.where(scales == 255, np.nan, 2.0 ** (wide(scales) - 127))
    return (
        values
        * powers.reshape(len(scales), 2 * scales.shape[1]).repeat(32, 1)[:, : values.shape[1]]
    )


def attention(
    scores: Any, values: Any, sinks: Any = -np.inf, seen: Any = True
) -> tuple[Any, Any, Any]:
    """The output, each row's maximum, and its sum below that. What is not seen is no term."""
    scores, seen = np.where(seen, scores, -np.inf), np.broadcast_to(seen, scores.shape)
    top = np.maximum(scores.max(-1, initial=-np.inf), sinks)
    top = np.where(top == -np.inf, 0, top)
    powers = np.exp(scores - top[..., None])
    total = powers.sum(-1) + np.exp(sinks - top)
    is_finite = np.isfinite(values).all(1)
    out = powers @ np.where(is_finite[:, None], values, 0)
    for key in np.flatnonzero(~is_finite):
        out += np.where(seen[:, key, None], powers[:, key, None] * values[key], 0)
    return out / np.where(total == 0, 1, total)[..., None], top, total


def sequences(x: Any, starts: Any, lengths: Any, table: Any = None) -> Iterator[Any]:
    """The live part of each, from [B, S, ...], from [T, ...], or from pages [P, ps, ...]."""
    count = len(table) if table is not None else len(x) if starts is None else len(starts) - 1
    for b in range(count):
        end = None if lengths is None else lengths[b]
        if table is not None:
            pages = table[b, : None if end is None else -(-end // x.shape[1])]
            yield x[pages].reshape(len(pages) * x.shape[1], *x.shape[2:])[:end]
        else:
            yield (x[b] if starts is None else x[starts[b] : starts[b + 1]])[:end]


def best(scores: Any, count: int) -> Any:
    """The positions of the greatest, in rising order. Of equal ones, the first. NaN wins."""
    return np.sort(np.lexsort((-scores, ~np.isnan(scores)))[:count])
