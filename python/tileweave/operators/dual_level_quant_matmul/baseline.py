import functools
from typing import Any

from torch import Tensor
from torch.nn import functional

from tileweave.operators._baselines import dequantized


def _product(
    a: Tensor,
    a_scales: Tensor,
    a_outer: Tensor,
    b: Tensor,
    b_scales: Tensor,
    b_outer: Tensor,
    bias: Tensor,
    out_dtype: Any,
    by_table: bool,
) -> Tensor:
    left = dequantized(a, a_scales, by_table).view(len(a), -1, 512).mul_(a_outer[..., None])
    right = dequantized(b, b_scales, by_table).view(len(b), -1, 512).mul_(b_outer.T[..., None])
    return functional.linear(left.flatten(1), right.flatten(1), bias).to(out_dtype)


by_table = functools.partial(_product, by_table=True)
by_arithmetic = functools.partial(_product, by_table=False)
