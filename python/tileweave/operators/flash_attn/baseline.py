from typing import Any

import torch
from torch import Tensor


def direct(q: Tensor, k: Tensor, v: Tensor, scale: float, **_: Any) -> tuple[Tensor, Tensor]:
    """The kernel behind scaled_dot_product_attention, which also gives lse."""
    out, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        q, k, v, is_causal=True, scale=scale
    )
    return out, lse


def by_fp32(q: Tensor, k: Tensor, v: Tensor, scale: float, **_: Any) -> tuple[Tensor, Tensor]:
    out, lse = direct(q.float(), k.float(), v.float(), scale)
    return out.to(q.dtype), lse
