from torch import Tensor
from torch.nn import functional

from tileweave.operators._baselines import widened


def direct(points: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(points, weight).amax(1)


by_fp32 = widened(direct)
