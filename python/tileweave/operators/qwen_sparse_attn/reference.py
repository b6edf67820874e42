from typing import Any

import numpy as np

from tileweave.operators._references import attention, sequences, wide
from tileweave.operators._samples import key_lengths, packed_queries, paged


def prepare(arguments: dict[str, Any], case: Any) -> None:
    rng, lengths = case.rng, key_lengths(case)
    (k, v), table = paged(rng, [arguments["k"], arguments["v"]], lengths, case.ps)
    packed_queries(arguments, case, "q")
    shape, blocks = (case.groups, len(arguments["q"])), max((case.t - case.s + 1) // case.ps, 1)
    listed = rng.integers(-case.ragged, blocks + 3 * case.ragged, (*shape, case.top), np.int32)
    counts = rng.integers(0, case.top + 1, shape) if case.ragged else np.full(shape, case.top)
    arguments |= {"k": k, "v": v, "block_table": table, "kv_lengths": lengths}
    arguments |= {"sparse_indices": listed, "sparse_counts": counts}


def qwen_sparse_attn(q: Any, k: Any, v: Any, scale: float, **given: Any) -> Any:
    out, ps, share = np.zeros(q.shape), k.shape[1], q.shape[1] // k.shape[2]
    cached = [sequences(x, None, given["kv_lengths"], given["block_table"]) for x in (k, v)]
    tokens = sequences(np.arange(len(q)), given["cu_seqlens_q"], None)
    for own, keys, values in zip(tokens, *cached, strict=True):
        for i, g in np.ndindex(len(own), k.shape[2]):
            t, heads = own[i], slice(g * share, g * share + share)
            listed = given["sparse_indices"][g, t, : given["sparse_counts"][g, t]]
            seen = (listed[:, None] * ps + np.arange(ps)).ravel()
            seen = seen[(seen >= 0) & (seen <= i + len(keys) - len(own))]
            scores = wide(q[t, heads]) @ wide(keys[seen, g]).T * (scale or q.shape[2] ** -0.5)
            out[t, heads] = attention(scores, wide(values[seen, g]))[0]
    return out
