import torch
from torch import Tensor


def plain(x: Tensor, key: Tensor, value: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide, keys = x.float(), key.float()
    norms = torch.rsqrt(wide.square().mean(-1) + eps) * torch.rsqrt(keys.square().mean(-1) + eps)
    a = (wide * weight * keys).sum(-1) * norms * x.shape[-1] ** -0.5
    gate = torch.sigmoid(a.abs().clamp(min=1e-6).sqrt().copysign(a))
    return torch.addcmul(wide, gate[..., None], value[:, None]).to(x.dtype)
