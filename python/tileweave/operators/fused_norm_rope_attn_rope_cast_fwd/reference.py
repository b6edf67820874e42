from typing import Any

import numpy as np

from tileweave.operators import _roundings as rd
from tileweave.operators._references import attention, wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    rng, spare = case.rng, 2 * case.ragged
    angles = rng.uniform(0, 7, (50, 32))
    arguments["cos_sin"] = np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    arguments["positions"] = rng.integers(0, 50, case.s)
    shape = arguments["sparse_indices"].shape
    arguments["sparse_indices"] = rng.integers(-spare, max(case.t + spare, 1), shape, np.int32)
    if case.ragged:
        arguments["topk_length"] = rng.integers(0, case.top + 1, case.s)


def fused_norm_rope_attn_rope_cast_fwd(
    q: Any, kv: Any, sparse_indices: Any, norm: bool, sinks: Any = None, **given: Any
) -> tuple[Any, ...]:
    s, heads, d = q.shape
    q = wide(q).reshape(s, d // 16, heads, 16).swapaxes(1, 2).reshape(q.shape)
    angles = given["cos_sin"][given["positions"], None].repeat(2, -1)
    cos, sin = np.split(angles, 2, -1)
    factors = d**-0.5 / (
        np.sqrt((q * q).mean(-1, keepdims=True) + 1e-6) if norm else np.ones((s, 1))
    )
    queries, spread = rd.rounded(*rd.rope(q, 0, cos, sin))
    (out, slack), (maxima, lse) = np.zeros((2, *q.shape)), np.zeros((2, s, heads))
    for i in range(s):
        listed = sparse_indices[i, 0, : given.get("topk_length", [None] * s)[i]]
        keys = wide(kv[listed[(listed >= 0) & (listed < len(kv))], 0])
        scores = queries[i] @ keys.T * factors[i]
        both = attention(
            scores, np.hstack([keys, abs(keys)]), -np.inf if sinks is None else wide(sinks)
        )
        out[i], slack[i] = both[0][:, :d], both[0][:, d:] * 2.0**-17
        _, top, total = attention(scores, keys[:, :0])
        maxima[i] = scores.max(-1, initial=-np.inf)
        lse[i] = np.where(total == 0, np.inf, top + np.log(np.where(total == 0, 1, total)))
    is_open = spread.any(-1)
    y = rd.quantized(*rd.rope(out, np.where(is_open[..., None], 1, slack), cos, -sin))
    codes, scales = (
        x.reshape(s, heads // 8, 8, d // 32, width).swapaxes(2, 3)
        for x, width in ((y.codes, 32), (y.scales, 1))
    )
    scales = scales.reshape(s, heads // 8, d // 16, 4)
    words = np.ma.array(
        scales.data.copy().view("<i4")[..., 0], mask=np.ma.getmaskarray(scales).any(-1)
    )
    return (
        codes.reshape(s, heads // 8, 8 * d),
        words,
        *(np.ma.array(x, mask=is_open) for x in (maxima, lse)),
    )
