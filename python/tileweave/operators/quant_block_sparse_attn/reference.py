from typing import Any

import numpy as np

from tileweave.operators._references import sequences, wide
from tileweave.operators._roundings import fp8_attention
from tileweave.operators._samples import key_lengths, packed_queries, paged


def prepare(arguments: dict[str, Any], case: Any) -> None:
    rng, lengths, ps = case.rng, key_lengths(case), case.ps
    for name in ("q_scales", "k_scales"):
        arguments[name] = rng.uniform(0.5, 1.5, arguments[name].shape).astype(np.float32)
    names = "k", "v", "k_scales"
    caches, arguments["block_table"] = paged(rng, [arguments[name] for name in names], lengths, ps)
    arguments |= {name: x.swapaxes(1, 2).copy() for name, x in zip(names, caches, strict=True)}
    packed_queries(arguments, case, "q", "q_scales")
    shape, blocks = (case.b, case.groups * case.share, -(-case.s // ps)), -(-case.t // ps)
    if case.ragged or blocks < case.top:
        listed = rng.integers(0, blocks + 1, (*shape, case.top))
    else:
        listed = rng.random((*shape, blocks)).argsort()[..., : case.top]
    counts = rng.integers(0, case.top + 1, shape) if case.ragged else np.full(shape, case.top)
    arguments |= {"sparse_indices": listed.astype(np.int32), "sparse_lengths": counts}
    arguments |= {"kv_lengths": lengths, "layout": case.order}
    for name in ("q", "q_scales") if case.order == "NTD" else ():
        arguments[name] = arguments[name].swapaxes(0, 1).copy()


def quant_block_sparse_attn(
    q: Any, k: Any, v: Any, causal: bool, p_scale: float, layout: str, **given: Any
) -> tuple[Any, Any]:
    q, ps = wide(q) * given["q_scales"][..., None], k.shape[2]
    q = q.swapaxes(0, 1) if layout == "NTD" else q
    out, lse = (
        np.ma.array(np.zeros(q.shape), mask=False),
        np.full(q.shape[:2], np.finfo("f").min, float),
    )
    rows = [sequences(x, given["cu_seqlens_q"], None) for x in (q, out, lse)]
    cached = [
        sequences(x.swapaxes(1, 2), None, given["kv_lengths"], given["block_table"])
        for x in (wide(k) * given["k_scales"], wide(v))
    ]
    for b, (queries, result, sums, keys, values) in enumerate(zip(*rows, *cached, strict=True)):
        for h, u in np.ndindex(q.shape[1], -(-len(queries) // ps)):
            g, own = h * keys.shape[1] // q.shape[1], slice(u * ps, u * ps + ps)
            listed = list(given["sparse_indices"][b, h, u, : given["sparse_lengths"][b, h, u]])
            blocks = [
                np.arange(len(keys))[c * ps : c * ps + ps * (c not in listed[:at])]
                for at, c in enumerate(listed)
            ]
            steps = [np.concatenate(blocks[at : at + 2]) for at in range(0, len(blocks), 2)]
            ahead = np.arange(len(keys)) - np.arange(len(keys) - len(queries), len(keys))[own, None]
            scores = queries[own, h] @ keys[:, g].T * q.shape[2] ** -0.5
            scores = np.where(causal & (ahead > 0), -np.inf, scores)
            part, sums[own, h] = fp8_attention(scores, values[:, g], steps, p_scale)
            result[own, h] = part * given["v_scales"][g]
    return out, lse.T
