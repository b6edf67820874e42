from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import mx, q8, rope


def _bf16(x: Tensor) -> Tensor:
    """torch.compile drops a cast there and back."""
    bits = x.view(torch.int32)
    return (bits + 0x7FFF + (bits >> 16 & 1) & -0x10000).view(torch.float32)


def plain(
    gamma_q: Tensor, gamma_kv: Tensor, cos: Tensor, sin: Tensor, cache: Tensor, **given: Any
) -> tuple[Tensor, Tensor, Tensor]:
    x, w_qa, w_qb, w_kv = (
        mx(given[name], given[f"{name}_scales"]) for name in ("x", "w_qa", "w_qb", "w_kv")
    )
    qr, scales = q8(_bf16(torch.rms_norm(x @ w_qa.T, gamma_q.shape, gamma_q, 1e-6)))
    q = rope((mx(qr, scales) @ w_qb.T).view(len(x), -1, len(w_kv)), cos[:, None], sin[:, None])
    codes, powers = q8(rope(torch.rms_norm(x @ w_kv.T, gamma_kv.shape, gamma_kv, 1e-6), cos, sin))
    rows = torch.cat([each.view(torch.uint8) for each in (codes, powers.short() << 7)], 1)
    cache.flatten(0, 2).index_copy_(0, given["cache_index"], rows)
    return q.bfloat16(), qr, scales.unflatten(1, (-1, 2))
