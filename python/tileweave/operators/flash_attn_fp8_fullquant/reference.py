from typing import Any

import numpy as np

from tileweave.operators._references import E4M3, sequences, wide
from tileweave.operators._roundings import fp8_attention
from tileweave.operators._samples import key_lengths, packed, paged, random_lengths


def prepare(arguments: dict[str, Any], case: Any) -> None:
    rng, d, lengths = case.rng, case.d, key_lengths(case)
    k, v = rng.standard_normal((2, case.b, case.t, case.groups, d), np.float32).astype(E4M3)
    if case.form == "nan" and v.size:
        v[0, -1, 0, 0] = np.nan
    scales = rng.uniform(0.5, 1.5, (case.b, case.t, case.groups)).astype(np.float32)
    (k, v, scales), table = paged(rng, [k, v, scales], lengths, d)
    tail = np.ascontiguousarray(scales.swapaxes(1, 2)).view(np.uint8).reshape(-1, case.groups, 4, d)
    for name, codes in (("k_cache", k), ("v_cache", v)):
        arguments[name] = np.concatenate([codes.swapaxes(1, 2).view(np.uint8), tail], 2).copy()
    arguments |= {"block_table": table, "kv_lengths": lengths}
    arguments["q_scales"] = rng.uniform(0.5, 1.5, arguments["q_scales"].shape).astype(np.float32)
    own = random_lengths(rng, case.b, case.s)
    for name in ("q", "q_scales"):
        if case.form == "decoding":
            arguments[name] = arguments[name][:, :, :1]
        if case.form == "packed":
            arguments[name], arguments["cu_seqlens_q"] = packed(arguments[name].swapaxes(1, 2), own)
    if case.form == "padded":
        arguments["q_lengths"] = own


def flash_attn_fp8_fullquant(
    q: Any, k_cache: Any, v_cache: Any, q_scales: Any, causal: bool, p_scale: float, **given: Any
) -> Any:
    d, out = q.shape[-1], np.ma.array(np.zeros(q.shape), mask=False)
    k, v = (wide(x[:, :, :d].view(E4M3)).swapaxes(1, 2) for x in (k_cache, v_cache))
    k_scales = k_cache[:, :, d:].reshape(*k_cache.shape[:2], 4 * d).view(np.float32)
    by_token = [
        x if q.ndim == 3 else x.swapaxes(1, 2) for x in (wide(q) * q_scales[..., None], out)
    ]
    rows = [sequences(x, given.get("cu_seqlens_q"), given.get("q_lengths")) for x in by_token]
    cached = [
        sequences(x, None, given["kv_lengths"], given["block_table"])
        for x in (k * k_scales.swapaxes(1, 2)[..., None], v)
    ]
    for queries, result, keys, values in zip(*rows, *cached, strict=True):
        ahead = np.arange(len(keys)) - np.arange(len(keys) - len(queries), len(keys))[:, None]
        steps = [slice(j, j + 2 * d) for j in range(0, len(keys), 2 * d)]
        for h in range(queries.shape[1]):
            g = h * keys.shape[1] // queries.shape[1]
            scores = np.where(causal & (ahead > 0), -np.inf, queries[:, h] @ keys[:, g].T * d**-0.5)
            result[:, h] = (
                fp8_attention(scores, values[:, g], steps, p_scale)[0] * given["v_scales"][g]
            )
    return out
