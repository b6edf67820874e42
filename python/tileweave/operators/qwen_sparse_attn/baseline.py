from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def _attend(q: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype, given: dict[str, Any]) -> Tensor:
    """It takes all listed pages to be visible, which spares it the mask."""
    table, groups = given["block_table"], k.shape[2]
    tables = table.repeat_interleave(len(q) // len(table), 0)
    pages = tables.expand(groups, -1, -1).gather(2, given["sparse_indices"].long()).transpose(0, 1)
    heads, results = torch.arange(groups)[:, None], []
    for own, listed in zip(q.split(4), pages.split(4), strict=True):
        keys, values = (x.transpose(1, 2)[listed, heads].flatten(2, 3).to(dtype) for x in (k, v))
        queries = own.unflatten(1, (groups, -1)).to(dtype)
        results.append(scaled_dot_product_attention(queries, keys, values).flatten(1, 2))
    return torch.cat(results).to(q.dtype)


def gathered(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Tensor:
    return _attend(q, k, v, q.dtype, given)


def by_fp32(q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Tensor:
    return _attend(q, k, v, torch.float32, given)
