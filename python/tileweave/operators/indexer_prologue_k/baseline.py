from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import fp4, rope


def plain(
    latent: Tensor, w_k: Tensor, gamma: Tensor, cos: Tensor, sin: Tensor, **given: Any
) -> None:
    x = (latent.float() @ w_k.float().T).bfloat16().float()
    keys = rope(torch.rms_norm(x, gamma.shape, gamma, 1e-6).bfloat16().float(), cos, sin)
    for name, rows in zip(("cache", "cache_scales"), fp4(keys.bfloat16(), 1 - 2**-16), strict=True):
        given[name].flatten(0, 2).index_copy_(0, given["cache_index"], rows)
