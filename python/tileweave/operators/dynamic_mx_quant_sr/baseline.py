from typing import Any

import torch
from torch import Tensor

from tileweave.operators.dynamic_mx_quant_sr.reference import philox


def plain(x: Tensor, seed: int, **_: Any) -> tuple[Tensor, Tensor]:
    """For finite values along the last axis, to E4M3 by RCEIL, with the same random bits."""
    n = torch.arange(x.numel() // 16)
    words = torch.stack(philox([0 * n, n % 16384, n // 16384, 0 * n], seed), 1).int()
    turned = words << 8 | words >> 24 & 0xFF
    noise = torch.stack([words >> 16, turned, words, turned >> 16], 2).view(len(x), -1, 32) & 0xFFFF
    blocks = x.float().view(noise.shape)
    scales = (blocks.abs().amax(-1, keepdim=True) * (1 / 448)).view(torch.int32) + 0x7FFFFF >> 23
    magnitude = (blocks.abs() * (254 - scales << 23).view(torch.float32)).clamp(max=448)
    fixed = torch.where(
        magnitude < 2**-6,
        (magnitude * 2**25).int(),
        (magnitude.view(torch.int32) >> 4) - (120 << 19),
    )
    codes = (fixed + noise >> 16 | blocks.view(torch.int32) >> 24 & 0x80).to(torch.uint8)
    return codes.view(x.shape).view(torch.float8_e4m3fn), scales.to(torch.uint8).view(len(x), -1, 2)
