from typing import Any

import numpy as np

from tileweave.operators._references import E4M3, up2


def prepare(arguments: dict[str, Any], case: Any) -> None:
    arguments["round_scale"] |= case.quant_mode == 1
    slots = len(arguments["cache"]) * case.ps
    arguments["slot_mapping"] = (
        case.rng.integers(-1, slots, case.t)
        if case.repeats
        else case.rng.permutation(slots)[: case.t]
    )
    arguments["x"] *= (10.0 ** case.rng.integers(-6, 3, (case.t, 1))).astype(arguments["x"].dtype)


def kv_compress_epilog(
    cache: Any, x: Any, slot_mapping: Any, quant_mode: int = 0, round_scale: bool = True
) -> Any:
    """The divisions are in FP32, since the result is compared byte for byte."""
    groups = x[:, :-64].astype(np.float32).reshape(len(x), x.shape[1] // 64 - 1, 64)
    scales = np.maximum(np.abs(groups).max(-1), np.float32(1e-4)) / np.float32(448)
    scales = up2(scales).astype(np.float32) if round_scale else scales
    payload = np.clip(groups / scales[..., None], -448, 448).astype(E4M3).reshape(x[:, 64:].shape)
    payload[np.isnan(payload)] = np.nan  # Without a sign.
    exponents = np.minimum(np.log2(up2(scales)) + 127, 255).astype(np.uint8)
    stored = exponents if quant_mode else scales.astype(x.dtype)
    rows = np.hstack(
        [np.ascontiguousarray(part).view(np.uint8) for part in (x[:, -64:], payload, stored)]
    )
    cache = cache.copy()
    for row, slot in zip(rows, slot_mapping, strict=True):
        if slot >= 0:
            cache[divmod(slot, cache.shape[1])] = np.pad(row, (0, cache.shape[3] - len(row)))
    return cache
