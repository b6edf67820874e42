import math

import tileweave.lang as tl
from tileweave.operators._tiles import product


@tl.kernel("c j i, o i -> c o", cpu={"bm": 192, "bn": 256})
def pointnet_sa(
    points: tl.Tensor,
    weight: tl.Tensor,
    out: tl.Tensor,
    *,
    bm: int = 64,
    bn: int = 64,
) -> None:
    # A tile has one point of each of many groups, so the maximum runs across tiles.
    for c, o in tl.blocks(range(0, out.shape[0], bm), range(0, out.shape[1], bn)):
        top = tl.full(out[c : c + bm, o : o + bn].shape, -math.inf)
        for j in range(points.shape[1]):
            a, b = points[c : c + bm, j], weight[o : o + bn].T
            top = tl.maximum(top, product(a, b))
        out[c : c + bm, o : o + bn] = top
