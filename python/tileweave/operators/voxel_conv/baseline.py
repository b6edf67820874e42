from typing import Any

from torch import Tensor
from torch.nn import functional

from tileweave.operators._baselines import widened


def direct(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv2d(x, weight, None, stride, padding[::2], dilation, groups)


by_fp32 = widened(direct)
