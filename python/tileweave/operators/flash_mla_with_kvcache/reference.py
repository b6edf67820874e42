from typing import Any

import numpy as np

from tileweave.operators._references import attention, sequences, wide
from tileweave.operators._samples import paged


def prepare(arguments: dict[str, Any], case: Any) -> None:
    lengths = case.rng.integers(case.t * 3 // 4, case.t + 1, case.b, np.int32)
    (arguments["cache"],), arguments["block_table"] = paged(
        case.rng, [arguments["cache"]], lengths, case.page
    )
    arguments |= {
        "kv_lengths": lengths,
        "cu_seqlens_q": np.arange(case.b + 1, dtype=np.int32) * case.s,
    }


def flash_mla_with_kvcache(
    q: Any,
    cache: Any,
    block_table: Any,
    kv_lengths: Any,
    cu_seqlens_q: Any,
    scale: float,
    causal: bool = False,
    value_width: int = 512,
) -> tuple[Any, Any]:
    out, lse = np.zeros((q.shape[1], len(q), value_width)), np.full(q.shape[1::-1], np.inf)
    for b, rows in enumerate(sequences(cache, None, kv_lengths, block_table)):
        for token in range(cu_seqlens_q[b], cu_seqlens_q[b + 1]):
            seen = wide(rows[: max(len(rows) - causal * (cu_seqlens_q[b + 1] - 1 - token), 0), 0])
            if len(seen):
                out[:, token], top, total = attention(
                    scale * wide(q[token]) @ seen.T, seen[:, :value_width]
                )
                lse[:, token] = np.where(total == 0, np.inf, top + np.log(total))
    return out, lse
