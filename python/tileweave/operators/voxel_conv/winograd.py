"""Winograd's F(2, 3) down the rows: two rows of the result take four products, not six."""

import tileweave.lang as tl
from tileweave.operators.voxel_conv.kernel import inside


@tl.kernel(
    "n ci h w, 3 kw co part -> n co ho wo!, cores 2 part room!, cores bm bn!, cores: f32!",
    cpu={"bm": 256, "bn": 544, "bk": 512},
)
def three_rows(
    x: tl.Tensor,
    weight: tl.Tensor,
    y: tl.Tensor,
    inputs: tl.Tensor,
    results: tl.Tensor,
    sums: tl.Tensor,
    groups: int,
    pitch: int,
    top: int,
    left: int,
    *,
    bm: int = 32,
    bn: int = 96,
    bk: int = 32,
) -> None:
    """Padded rows of `pitch` lie end to end, so each column of the filter is only a shift.

    Each block also gives a sum of some results, which is finite only if all inputs and weights are.
    """
    (_, co, ho, wo), (_, kw, _, part) = y.shape, weight.shape
    own, staged, outputs, pairs = (
        inputs[tl.block_index()],
        results[tl.block_index()],
        co // groups,
        tl.cdiv(ho, 2),
    )
    height = tl.cdiv(pairs, tl.cdiv(pairs, bn // pitch))
    summed = tl.zeros((1, 1))
    for n, g, r in tl.blocks(range(x.shape[0]), range(groups), range(0, pairs, height)):
        rows = min(pairs - r, height)
        count = min(rows * pitch - kw + 1, bn)
        for odd in tl.unroll(range(2)):
            r0, r1, down = inside(2 * r + odd - top, rows + 1, 2, x.shape[2])
            for i in range(part):
                plane = own[odd, i, : (rows + 1) * pitch]
                for j in range(0, plane.shape[0], bn):
                    own[odd, i, j : j + bn] = 0
                plane.reshape(rows + 1, pitch)[r0:r1, left : left + x.shape[3]] = x[
                    n, g * part + i, down
                ]
        for o in range(0, outputs, bm):
            filters = weight[:, :, g * outputs : (g + 1) * outputs][:, :, o : o + bm]
            shape = filters.shape[2], staged[:, :count].shape[1]
            m0, m1, m2, m3 = (tl.zeros(shape) for _ in tl.unroll(range(4)))
            for v in range(kw):
                for k in range(0, part, bk):
                    g0, g1, g2 = (filters[u, v, :, k : k + bk] for u in tl.unroll(range(3)))
                    d0, d1, d2, d3 = (
                        own[u % 2, k : k + bk, u // 2 * pitch + v :][:, :count]
                        for u in tl.unroll(range(4))
                    )
                    m0 += g0.astype(tl.f32) @ (d0 - d2)
                    m1 += ((g0 + g2 + g1) * 0.5) @ (d1 + d2)
                    m2 += ((g0 + g2 - g1) * 0.5) @ (d2 - d1)
                    m3 += g2.astype(tl.f32) @ (d1 - d3)
            for odd in tl.unroll(range(2)):
                staged[: shape[0], :count] = m1 - m2 - m3 if odd else m0 + m1 + m2
                # An input reaches all channels, and a weight all pixels.
                summed += staged[:1, :count].sum(axis=1) + staged[: shape[0], :1].sum(axis=0)
                for row in range(min(rows, (ho + 1 - odd) // 2 - r)):
                    target = y[n, g * outputs + o :, 2 * (r + row) + odd][: shape[0]]
                    target[...] = staged[: shape[0], row * pitch : row * pitch + wo]
    sums[tl.block_index() :][:1] = summed
