import math
from typing import Any

import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


def gelu(x: tl.Tile) -> Any:
    return x / (1 + tl.exp(x * (x * x * 0.044715 + 1) * -math.sqrt(8 / math.pi)))


ACTIVATIONS: dict[str, Any] = {
    "none": lambda x: x,
    "relu": lambda x: tl.maximum(x, 0),
    "gelu": gelu,
}


@tl.kernel("m k, n k, n?, n? -> m n", cpu=CPU_TILES)
def fused_matmul(
    a: tl.Tensor,
    b: tl.Tensor,
    add: tl.Tensor | None,
    mul: tl.Tensor | None,
    c: tl.Tensor,
    *,
    activation: str = "none",
    bm: int = 64,
    bn: int = 64,
) -> None:
    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, c.shape[1], bn)):
        total = product(a[i : i + bm], b[j : j + bn].T)
        total = ACTIVATIONS[activation](total if add is None else total + add[j : j + bn])
        c[i : i + bm, j : j + bn] = total if mul is None else total * mul[j : j + bn]
