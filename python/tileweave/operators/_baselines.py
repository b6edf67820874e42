"""What the baselines share. Without BF16 instructions, PyTorch multiplies far faster in FP32."""

from collections.abc import Callable
from typing import Any

import torch

from tileweave.operators import _references

E2M1, HIFLOAT8 = (torch.tensor(each).float() for each in (_references.E2M1, _references.HIFLOAT8))
_PAIRS = torch.stack([E2M1.repeat(16), E2M1.repeat_interleave(16)], 1)


def widened(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """The same way by FP32, rounded to the type of its first argument."""

    def call(**arguments: Any) -> torch.Tensor:
        wide = {
            name: x.float() if isinstance(x, torch.Tensor) and x.is_floating_point() else x
            for name, x in arguments.items()
        }
        return function(**wide).to(next(iter(arguments.values())).dtype)

    return call


def _arithmetic_fp4(codes: torch.Tensor) -> torch.Tensor:
    nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1).short()
    return ((nibbles & 7) << 9 | (nibbles & 8) << 12).view(torch.float16).float() * 2**14


def dequantized(codes: torch.Tensor, scales: torch.Tensor, by_table: bool) -> torch.Tensor:
    if codes.dtype == torch.uint8:
        values = torch.embedding(_PAIRS, codes.int()) if by_table else _arithmetic_fp4(codes)
    else:
        table = torch.arange(256, dtype=torch.uint8).view(codes.dtype).float()
        values = table[codes.view(torch.uint8).int()] if by_table else codes.float()
    blocks = values.view(len(codes), -1, 32)
    return blocks.mul_(torch.exp2(scales.flatten(1).float() - 127)[..., None]).flatten(1)
