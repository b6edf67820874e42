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


def decoded(codes: torch.Tensor, by_table: bool) -> torch.Tensor:
    if codes.dtype == torch.uint8:
        return torch.embedding(_PAIRS, codes.int()) if by_table else _arithmetic_fp4(codes)
    if not by_table:
        return codes.float()
    return (
        torch.arange(256, dtype=torch.uint8)
        .view(codes.dtype)
        .float()[codes.view(torch.uint8).int()]
    )


def dequantized(codes: torch.Tensor, scales: torch.Tensor, by_table: bool) -> torch.Tensor:
    values = decoded(codes, by_table)
    blocks = values.view(len(codes), -1, 32)
    return blocks.mul_(torch.exp2(scales.flatten(1).float() - 127)[..., None]).flatten(1)


def mx(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """The quicker way for each type."""
    return dequantized(codes, scales, by_table=codes.dtype == torch.uint8)


def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """In place, on the last channels."""
    tail = x[..., -cos.shape[-1] :]
    partners = torch.stack([-tail[..., 1::2], tail[..., ::2]], -1).flatten(-2)
    tail.mul_(cos).addcmul_(partners, sin)
    return x


def scaled_up(x: torch.Tensor, largest: float, least: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Each block of 32 over its scale, and the scales' bytes."""
    blocks = x.float().unflatten(-1, (-1, 32))
    bits = (blocks.abs().amax(-1).clamp(min=least) / largest).view(torch.int32) + 0x7FFFFF
    scales = (bits & 0x7F800000).view(torch.float32)
    return (blocks / scales[..., None]).flatten(-2), (bits >> 23).to(torch.uint8)


def q8(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, scales = scaled_up(x, 448, 1e-4)
    return values.to(torch.float8_e4m3fn), scales


def fp4(x: torch.Tensor, bias: float = 1.0) -> tuple[torch.Tensor, torch.Tensor]:
    values, scales = scaled_up(x, 6, 1e-37)
    size = values.abs() * bias
    steps = torch.where(size < 2, size * 2, torch.where(size < 4, size + 2, size / 2 + 4))
    codes = steps.round().to(torch.uint8) | values.signbit().to(torch.uint8) << 3
    return codes[..., ::2] | codes[..., 1::2] << 4, scales


def ranked(scores: torch.Tensor) -> torch.Tensor:
    """Integers in the order of under 2^16 BF16 scores, with the first of equal ones ahead."""
    bits = scores.view(torch.int16).int()
    keys = torch.where(bits < 0, -(bits & 0x7FFF), bits) << 16
    return keys - torch.arange(keys.shape[-1], dtype=torch.int32)


def best(scores: torch.Tensor, count: int) -> torch.Tensor:
    """The positions of the greatest, in rising order."""
    return ranked(scores).topk(count, sorted=False).indices.sort().values


def fp8_attention(
    scores: torch.Tensor, values: torch.Tensor, step: int
) -> tuple[torch.Tensor, ...]:
    """The output and lse, for whole steps of keys. It changes the scores."""
    scores = scores.unflatten(-1, (-1, step))
    tops = scores.amax(-1, keepdim=True).cummax(-2)[0].clamp(min=-1e30)
    powers, decay = scores.sub_(tops).exp_(), (tops - tops[..., -1:, :]).exp()
    total = (powers.sum(-1, keepdim=True) * decay).sum(-2)
    weights = powers.to(torch.float8_e4m3fn).float().mul_(decay).flatten(-2)
    return weights @ values / total, (tops[..., -1, :] + total.log())[..., 0]
