"""Inputs with structure, for the `prepare` of the references."""

from typing import Any

import numpy as np

from tileweave.operators._references import E4M3, wide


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


def mx_weight(case: Any, *shape: int) -> tuple[Any, Any]:
    """MXFP8 whose products with normal values are about normal. Its codes fill their range."""
    codes = (case.rng.standard_normal(shape, np.float32) * 128).clip(-448, 448).astype(E4M3)
    least = 119 - shape[-1].bit_length() // 2
    return codes, case.rng.integers(least, least + 3, (*shape[:-1], shape[-1] // 64, 2), np.uint8)


def tables(case: Any, rows: int, width: int) -> dict[str, Any]:
    angles = case.rng.uniform(0, 7, (rows, width))
    return {"cos": np.cos(angles).astype(np.float32), "sin": np.sin(angles).astype(np.float32)}


def random_lengths(rng: Any, count: int, most: int) -> Any:
    """The first is full."""
    return np.array([most, *rng.integers(0, most + 1, count)], np.int32)[:count]


def key_lengths(case: Any) -> Any:
    return random_lengths(case.rng, case.b, case.t) if case.ragged else np.full(case.b, case.t)


def packed(x: Any, lengths: Any) -> tuple[Any, Any]:
    """[T, ...] and cu_seqlens, from [B, S, ...]."""
    return x[np.arange(x.shape[1]) < lengths[:, None]], np.cumsum([0, *lengths], dtype=np.int32)


def packed_queries(arguments: dict[str, Any], case: Any, *names: str) -> Any:
    """Packs those, which are [B * S, ...], into ragged sequences. The first variant fills all."""
    lengths = random_lengths(case.rng, case.b, case.s) if case.ragged else np.full(case.b, case.s)
    arguments["cu_seqlens_q"] = np.cumsum([0, *lengths], dtype=np.int32)
    for name in names:  # Two tokens of padding may follow.
        arguments[name] = arguments[name][: lengths.sum() + 2]
    return lengths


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


def coarse(x: Any) -> Any:
    """In quarters, whose products FP32 sums exactly, so that ranks do not hang on a rounding."""
    return (np.round(wide(x) * 4) / 4).astype(x.dtype)
