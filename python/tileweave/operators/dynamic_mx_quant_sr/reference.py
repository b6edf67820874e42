from typing import Any

import numpy as np

from tileweave.operators._references import E4M3, up2, wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    if case.data == "extreme":
        x, rng = arguments["x"], case.rng
        x *= np.exp2(rng.integers(-135, 120, (case.m, 1)) + rng.integers(-20, 1, x.shape)).astype(
            x.dtype
        )
        x[rng.random(case.m) < 0.1] *= 0
        x[rng.random(x.shape) < 0.001], x[rng.random(x.shape) < 0.001] = np.nan, -np.inf


def philox(counter: list[Any], key: int) -> list[Any]:
    """Of four words, which are arrays of uint64 or of int64."""
    (a, b, c, d), word = counter, 0xFFFFFFFF
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a = (second >> 32 ^ b ^ (key + step * 0x9E3779B9 & word)) & word
        c = (first >> 32 ^ d ^ ((key >> 32) + step * 0xBB67AE85 & word)) & word
        b, d = second & word, first & word
    return [a, b, c, d]


def _random_fields(count: int, seed: int, offset: int) -> Any:
    n = np.arange(-(-count // 16), dtype=np.uint64)
    upper = offset // 4 + n // 16384
    words = np.stack(philox([0 * n, n % 16384, upper & 0xFFFFFFFF, upper >> 32], seed), 1)
    turned = (words << 8 | words >> 24) & 0xFFFFFFFF
    return np.stack([words >> 16, turned & 0xFFFF, words & 0xFFFF, turned >> 16], 2).ravel()[:count]


def dynamic_mx_quant_sr(
    x: Any,
    axis: int = -1,
    out_dtype: Any = E4M3,
    algorithm: int = 1,
    max_low_bound: float = 0.0,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Any, Any]:
    axis, x = axis % x.ndim, np.moveaxis(wide(x), axis, -1)
    leading, k = x.shape[:-1], x.shape[-1]
    values = wide(np.arange(127, dtype=np.uint8).view(out_dtype))
    values = values[np.isfinite(values)]
    padded = np.pad(x, [(0, 0)] * len(leading) + [(0, -k % 64)])
    top = np.abs(padded).reshape(*leading, -(-k // 64) * 2, 32).max(-1)
    if algorithm:
        ratio = np.maximum(top, max_low_bound).astype(np.float32) * np.float32(1 / values[-1])
        exponent = np.where(ratio == 0, -127, np.log2(up2(ratio)))
    else:
        exponent = np.frexp(top)[1] - np.frexp(values[-1])[1]
    scales = np.where(np.isfinite(top), np.where(top == 0, 0, np.maximum(exponent + 127, 0)), 255)
    each = scales.repeat(32, -1)[..., :k]
    magnitude = np.nan_to_num(
        np.abs(x) * 2.0 ** (127 - each) * ((each > 0) | bool(algorithm))
    ).clip(0, values[-1])
    low = np.minimum(np.searchsorted(values, magnitude, side="right") - 1, len(values) - 2)
    part = np.floor(65536 * (magnitude - values[low]) / (values[low + 1] - values[low]))
    codes = (
        low
        + (part + _random_fields(x.size, seed, offset).reshape(x.shape) >= 65536)
        + 128 * np.signbit(x)
    )
    y = np.where(each == 255, 0x7F, codes).astype(np.uint8).view(out_dtype)
    return np.moveaxis(y, -1, axis), np.moveaxis(scales.reshape(*leading, -(-k // 64), 2), -2, axis)
