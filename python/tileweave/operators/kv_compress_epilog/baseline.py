from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def plain(cache: Tensor, x: Tensor, slot_mapping: Tensor, **_: Any) -> None:
    """For mode 0 with round_scale, and no token to skip."""
    groups = x[:, :-64].float().unflatten(1, (-1, 64))
    bits = (groups.abs().amax(-1).clamp(min=1e-4) / 448).view(torch.int32)
    scales = (bits + 0x7FFFFF & 0x7F800000).view(torch.float32)
    payload = (groups / scales[..., None]).to(torch.float8_e4m3fn).flatten(1)
    rows = torch.cat(
        [part.view(torch.uint8) for part in (x[:, -64:], payload, scales.bfloat16())], 1
    )
    cache.flatten(0, 2).index_copy_(
        0, slot_mapping, functional.pad(rows, (0, cache.shape[3] - rows.shape[1]))
    )
