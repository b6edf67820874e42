import torch
from torch import Tensor

from tileweave.operators._baselines import mx, rope


def _rounded(x: Tensor) -> Tensor:
    blocks = x.bfloat16().float().unflatten(-1, (-1, 32))
    top = blocks.abs().amax(-1, keepdim=True).clamp(min=2.0**-118)
    scales = (top.view(torch.int32) & 0x7F800000).view(torch.float32) / 256
    codes = (blocks / scales).clamp_(-448, 448).to(torch.float8_e4m3fn)
    return torch.flatten(codes.float() * scales, -2)


def plain(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    w_a: Tensor,
    w_a_scales: Tensor,
    w_b: Tensor,
    w_b_scales: Tensor,
) -> Tensor:
    a = _rounded(rope(x.float(), cos[:, None], -sin[:, None])).view(len(x), len(w_a), -1)
    first = mx(w_a.flatten(0, 1), w_a_scales.flatten(0, 1)).view(w_a.shape)
    y = _rounded((a.transpose(0, 1) @ first.mT).transpose(0, 1).flatten(1))
    return (y @ mx(w_b, w_b_scales).T).bfloat16()
