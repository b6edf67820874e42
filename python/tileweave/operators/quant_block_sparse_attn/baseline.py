from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import fp8_attention


def gathered(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    """For one sequence, full lists and no mask."""
    (tokens, heads, d), (_, groups, ps, _) = q.shape, k.shape
    keys, values = k.float() * given["k_scales"], v.float() * given["v_scales"][:, None, None]
    queries = q.float() * (given["q_scales"] * d**-0.5)[..., None]
    pages, results = given["block_table"][0][given["sparse_indices"][0]], []
    for h in range(heads):
        own, others = (x[pages[h], h * groups // heads].flatten(1, 2) for x in (keys, values))
        results.append(fp8_attention(queries[:, h].view(-1, ps, d) @ own.mT, others, 2 * ps))
    out = torch.stack([each[0].view(tokens, d) for each in results], 1)
    return out.bfloat16(), torch.stack([each[1].view(tokens) for each in results])
