from torch import Tensor

from tileweave.operators._baselines import widened


def direct(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


by_fp32 = widened(direct)
