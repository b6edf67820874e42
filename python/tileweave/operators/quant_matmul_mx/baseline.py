import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tileweave.operators._baselines import dequantized


def _product(
    a: Tensor,
    a_scales: Tensor,
    b: Tensor,
    b_scales: Tensor,
    bias: Tensor,
    by_table: bool,
    out_dtype: Any = torch.float16,
    **_: Any,
) -> Tensor:
    return functional.linear(
        dequantized(a, a_scales, by_table), dequantized(b, b_scales, by_table), bias
    ).to(out_dtype)


by_table = functools.partial(_product, by_table=True)
by_arithmetic = functools.partial(_product, by_table=False)
