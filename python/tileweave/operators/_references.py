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


def mx_operand(case: Any, rows: int, dtype: Any, transposed: bool = False) -> tuple[Any, Any]:
    """Random codes and scales, for K = case.k."""
    shape = (case.k, rows) if transposed else (rows, case.k)
    if dtype == np.uint8:
        codes = case.rng.integers(0, 256, (shape[0], shape[1] // 2), np.uint8)
    else:
        # They fill their range, as a quantizer's do.
        codes = (case.rng.standard_normal(shape, np.float32) * 128).clip(-448, 448).astype(dtype)
    least = 123 if dtype == np.uint8 else 116
    scales = case.rng.integers(least, least + 6, (rows, -(-case.k // 64), 2), np.uint8)
    return codes, scales.swapaxes(0, 1).copy() if transposed else scales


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


def random_lengths(rng: Any, count: int, most: int) -> Any:
    """The first is full."""
    return np.array([most, *rng.integers(0, most + 1, count)], np.int32)[:count]


def packed(x: Any, lengths: Any) -> tuple[Any, Any]:
    """[T, ...] and cu_seqlens, from [B, S, ...]."""
    return x[np.arange(x.shape[1]) < lengths[:, None]], np.cumsum([0, *lengths], dtype=np.int32)


def paged(rng: Any, arrays: list[Any], lengths: Any, size: int) -> tuple[list[Any], Any]:
    """Shuffled pages [P, size, ...] and their table, from [B, S, ...]. What is not live is NaN."""
    batch, width = len(lengths), -(-arrays[0].shape[1] // size)
    table = rng.permutation(batch * width + 1)[1:].reshape(batch, width).astype(np.int32)
    caches = [np.full((table.size + 1, size, *x.shape[2:]), np.nan, x.dtype) for x in arrays]
    for b, length in enumerate(lengths):
        at = np.arange(length)
        for cache, x in zip(caches, arrays, strict=True):
            cache[table[b, at // size], at % size] = x[b, :length]
        table[b, -(-length // size) :] = -1
    return caches, table


def best(scores: Any, count: int) -> Any:
    """The positions of the greatest, in rising order. Of equal ones, the first count."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def coarse(x: Any) -> Any:
    """In quarters, whose products FP32 sums exactly, so that ranks do not hang on a rounding."""
    return (np.round(wide(x) * 4) / 4).astype(x.dtype)


def packed_queries(arguments: dict[str, Any], case: Any, *names: str) -> Any:
    """Packs those, which are [B * S, ...], into ragged sequences. The first variant fills all."""
    lengths = random_lengths(case.rng, case.b, case.s) if case.ragged else np.full(case.b, case.s)
    arguments["cu_seqlens_q"] = np.cumsum([0, *lengths], dtype=np.int32)
    for name in names:  # Two tokens of padding may follow.
        arguments[name] = arguments[name][: lengths.sum() + 2]
    return lengths


def key_lengths(case: Any) -> Any:
    return random_lengths(case.rng, case.b, case.t) if case.ragged else np.full(case.b, case.t)
