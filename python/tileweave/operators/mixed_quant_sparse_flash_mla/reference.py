from typing import Any

import ml_dtypes
import numpy as np

from tileweave.operators._references import E2M1, E4M3, attention, wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    rng, d = case.rng, case.d
    for prefix, top, blocks in (("", case.top, d // 32), ("cmp_", case.others, d // 16)):
        pool = arguments.pop(f"{prefix}cache")
        if not prefix:
            pool[..., :d] = (
                rng.standard_normal(pool[..., :d].shape, np.float32).astype(E4M3).view("u1")
            )
        scales = rng.uniform(0.1, 0.5, (*pool.shape[:3], blocks)).astype(ml_dtypes.bfloat16)
        pool[..., -2 * blocks :] = scales.view(np.uint8)
        pool[0, 0] = 0xFF  # A slot that no list reaches holds NaN.
        listed = rng.integers(1, len(pool) * 16, (case.t, 1, top), np.int32)
        counts = rng.integers(0, top + 1, case.t) if case.ragged else np.full(case.t, top)
        listed[np.arange(top) >= counts[:, None, None]] = -1
        if case.compressed or not prefix:
            own = {"cache": pool, "sparse_indices": listed, "topk_length": counts}
            arguments |= {prefix + name: x for name, x in own.items()}


def _values(rows: Any, d: int) -> Any:
    if rows.shape[1] > d:
        codes, scales = wide(rows[:, :d].view(E4M3)), rows[:, d:]
    else:
        pairs, scales = rows[:, : d // 2], rows[:, d // 2 :]
        codes = E2M1[np.stack([pairs & 15, pairs >> 4], -1)].reshape(len(rows), d)
    return codes * wide(scales.view(ml_dtypes.bfloat16)).repeat(2 * d // scales.shape[1], 1)


def mixed_quant_sparse_flash_mla(q: Any, sinks: Any, **given: Any) -> tuple[Any, Any]:
    out, lse, d = np.zeros(q.shape), np.zeros((1, *q.shape[:2])), q.shape[2]
    for t in range(len(q)):
        parts = []
        for prefix in ("", "cmp_")[: 1 + ("cmp_cache" in given)]:
            pool = given[f"{prefix}cache"]
            slots = given[f"{prefix}sparse_indices"][t, 0, : given[f"{prefix}topk_length"][t]]
            parts.append(_values(pool[slots // pool.shape[1], slots % pool.shape[1], 0], d))
        x = np.concatenate(parts)
        out[t], top, total = attention(wide(q[t]) @ x.T * d**-0.5, x, wide(sinks))
        # A sink of -inf is none, and a row without any term has +inf, as in flash_attn.
        lse[0, t] = np.where(total == 0, np.inf, top + np.log(total))
    return out, lse
