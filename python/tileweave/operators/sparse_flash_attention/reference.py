from typing import Any

import numpy as np

from tileweave.operators._references import attention, sequences, wide
from tileweave.operators._samples import packed, paged, random_lengths


def prepare(arguments: dict[str, Any], case: Any) -> None:
    rng, shape = case.rng, arguments["sparse_indices"].shape
    arguments["sparse_indices"] = indices = rng.integers(0, max(case.t, 1), shape, np.int32)
    queries, keys = ["q", "sparse_indices", "q_rope"], ["kv", "k_rope"]
    if not case.rope:
        del arguments[queries.pop()], arguments[keys.pop()]
    if case.form == "dense":
        return
    indices[rng.random(shape) < 0.05], indices[rng.random(shape) < 0.01] = -7, -1
    lq, lk = random_lengths(rng, case.b, case.s), random_lengths(rng, case.b, case.t)
    arguments |= {"q_lengths": lq, "kv_lengths": lk}
    for names, lengths, key in ((queries, lq, "cu_seqlens_q"), (keys, lk, "cu_seqlens_kv")):
        for name in names if case.form == "packed" else []:
            arguments[name], arguments[key] = packed(arguments[name], lengths)
    if case.form == "paged":
        caches, arguments["block_table"] = paged(rng, [arguments[name] for name in keys], lk, 24)
        arguments |= dict(zip(keys, caches, strict=True))


def sparse_flash_attention(
    q: Any,
    kv: Any,
    sparse_indices: Any,
    scale: float,
    causal: bool = False,
    sinks: Any = None,
    **given: Any,
) -> tuple[Any, Any, Any]:
    out, (maxima, sums) = np.zeros(q.shape), np.zeros((2, *q.shape[:-1]))
    if "q_rope" in given:
        q, kv = np.concatenate([q, given["q_rope"]], -1), np.concatenate([kv, given["k_rope"]], -1)
    rows = [
        sequences(x, given.get("cu_seqlens_q"), given.get("q_lengths"))
        for x in (q, sparse_indices, out, maxima, sums)
    ]
    keys = sequences(
        kv, given.get("cu_seqlens_kv"), given.get("kv_lengths"), given.get("block_table")
    )
    for queries, lists, own_out, own_maxima, own_sums, own_keys in zip(*rows, keys, strict=True):
        for i in range(len(queries)):
            visible = len(own_keys) - causal * (len(queries) - 1 - i)
            if causal and visible <= 0:
                continue
            entries = [*lists[i, 0, :visible], -1]
            seen = wide(own_keys[[j for j in entries[: entries.index(-1)] if 0 <= j < visible], 0])
            own_out[i], own_maxima[i], own_sums[i] = attention(
                scale * wide(queries[i]) @ seen.T,
                seen[:, : out.shape[-1]],
                -np.inf if sinks is None else wide(sinks),
            )
    return out, maxima[..., None, :, :], sums[..., None, :, :]
