from typing import Any

import numpy as np

from tileweave.operators._references import best, wide
from tileweave.operators._roundings import bf16
from tileweave.operators._samples import coarse, key_lengths, packed_queries, paged


def prepare(arguments: dict[str, Any], case: Any) -> None:
    lengths, arguments["q"] = key_lengths(case), coarse(arguments["q"])
    (arguments["k"],), arguments["block_table"] = paged(
        case.rng, [coarse(arguments["k"])], lengths, case.ps
    )
    own = packed_queries(arguments, case, "q")
    ends = (lengths * case.ratio + case.ratio - 1).repeat(own)
    behind = np.array([count - i for count in own for i in range(count)], int)
    arguments["positions"] = np.pad(
        np.maximum(ends - behind, -1), (0, len(arguments["q"]) - own.sum())
    )


def qsa_indexer(q: Any, k: Any, positions: Any, topk: int, ratio: int, **given: Any) -> Any:
    out, starts = np.full((len(q), (topk + 1) * ratio), -1), given["cu_seqlens_q"]
    out[:, -1] = 0
    for b, table in enumerate(given["block_table"]):
        keys = wide(k[table]).reshape(len(table) * k.shape[1], k.shape[3])
        for t in range(starts[b], starts[b + 1]):
            seen = (positions[t] + 1) // ratio
            chosen = best(bf16(np.maximum(wide(q[t]) @ keys[:seen].T, 0).sum(0)), topk)
            tokens = [
                *(chosen[:, None] * ratio + np.arange(ratio)).flat,
                *range(seen * ratio, positions[t] + 1),
            ]
            out[t, : len(tokens)], out[t, -1] = tokens, len(tokens)
    return out
