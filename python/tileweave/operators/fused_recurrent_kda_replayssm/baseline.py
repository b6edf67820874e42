from typing import Any

import torch
from torch import Tensor


def looped(
    qkv: Tensor, g: Tensor, beta: Tensor, checkpoint: Tensor, lower_bound: float, **given: Any
) -> Tensor:
    (_, s, heads, d), state = g.shape, checkpoint
    q, k, v = qkv.float().unflatten(2, (3, heads, d)).unbind(2)
    q, k = (x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6) for x in (q, k))
    gates = given["a_log"].exp()[:, None] * (g + given["dt_bias"])
    decay, strength, outs = (lower_bound * gates.sigmoid()).exp(), beta.float().sigmoid(), []
    for t in range(s):
        state = state * decay[:, t, :, None]
        update = strength[:, t] * (v[:, t] - (state * k[:, t, :, None]).sum(-1))
        state = state.addcmul(update[..., None], k[:, t, :, None])
        outs.append((state * q[:, t, :, None]).sum(-1))
        given["u"][:, t] = update
    given["k"][:, :s], given["decay"][:, :s] = k, decay
    return torch.stack(outs, 1).mul(d**-0.5).to(g.dtype)
