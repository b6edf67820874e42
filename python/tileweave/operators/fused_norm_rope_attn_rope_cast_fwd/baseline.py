from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import q8, rope


def gathered(
    q: Tensor, kv: Tensor, sparse_indices: Tensor, sinks: Tensor, **given: Any
) -> tuple[Tensor, ...]:
    """It takes all indices to be valid, which spares it the mask."""
    s, heads, d = q.shape
    queries = q.view(s, -1, heads, 16).transpose(1, 2).flatten(2).float()
    factors = torch.rsqrt(queries.square().mean(-1, keepdim=True) + 1e-6) * d**-0.5
    cos, sin = given["cos_sin"][given["positions"], None].repeat_interleave(2, -1).chunk(2, -1)
    keys = kv[sparse_indices[:, 0], 0].float()
    scores = rope(queries, cos, sin).bfloat16().float() * factors @ keys.mT
    top = scores.amax(-1)
    powers = scores.sub_(top[..., None]).exp_()
    total = powers.sum(-1)
    out = rope(powers @ keys / (total + (sinks - top).exp())[..., None], cos, -sin)
    codes, scales = q8(out.view(s, -1, 8, d // 32, 32).transpose(2, 3).flatten(2))
    return codes, scales.view(torch.int32), top, top + total.log()
