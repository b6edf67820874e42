from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def flash_attn(
    q: Array,
    k: Array,
    v: Array,
    q_lengths: Array,
    kv_lengths: Array,
    scale: float = 1.0,
    causal: bool = False,
) -> tuple[Array, Array]:
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    out, lse = np.zeros((*q.shape[:3], v.shape[3])), np.full(q.shape[:3], np.inf)
    for b, h, i in np.ndindex(*q.shape[:3]):
        lq, lk, group = q_lengths[b], kv_lengths[b], h // (q.shape[1] // k.shape[1])
        seen = min(lk, i + lk - lq + 1) if causal else lk
        if i < lq and seen > 0:
            scores = scale * (k[b, group, :seen] @ q[b, h, i])
            lse[b, h, i] = np.logaddexp.reduce(scores)
            out[b, h, i] = np.exp(scores - lse[b, h, i]) @ v[b, group, :seen]
    return out, lse
