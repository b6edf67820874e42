from typing import Any

from torch import Tensor
from torch.nn import functional

from tileweave.operators._baselines import widened


def direct(a: Tensor, b: Tensor, add: Tensor, mul: Tensor, **_: Any) -> Tensor:
    return functional.gelu(functional.linear(a, b, add), approximate="tanh").mul_(mul)


by_fp32 = widened(direct)
