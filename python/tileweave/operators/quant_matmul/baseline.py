from typing import Any

import torch
from torch import Tensor


def integers(a: Tensor, b: Tensor, a_scale: float, b_scale: float, out_dtype: Any) -> Tensor:
    return (torch._int_mm(a, b) * (a_scale * b_scale)).to(out_dtype)


def by_fp32(a: Tensor, b: Tensor, a_scale: float, b_scale: float, out_dtype: Any) -> Tensor:
    return (a.float() @ b.float()).mul_(a_scale * b_scale).to(out_dtype)
