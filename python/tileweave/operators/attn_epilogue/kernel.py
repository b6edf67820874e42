from typing import Any

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators.helpers.rotary import rotate_tail


def store_mx(x: Any, codes: tl.Tensor, scales: tl.Tensor) -> None:
    """A block whose scale would be 2^-127 has no magnitude from 2^-118 on, and becomes zeros."""
    rows, cols = x.shape
    blocks = x.astype(tl.bf16).astype(tl.f32).reshape(rows * (cols // 32), 32)
    blocks = tl.where(abs(blocks).max(axis=1) < 2.0**-118, 0, blocks)
    own, exponents = tl.quantize_mx(blocks.reshape(rows, cols), tl.e4m3)
    codes[...], scales[...] = own, exponents.view(tl.u8)


@tl.kernel("t n d: bf16, t dr, t dr -> t n*d: e4m3, t n*d//32: u8", cpu={"rows": 16})
def unrotate(
    x: tl.Tensor,
    cos: tl.Tensor,
    sin: tl.Tensor,
    codes: tl.Tensor,
    scales: tl.Tensor,
    *,
    d: int,
    dr: int,
    rows: int = 4,
) -> None:
    heads = x.shape[1]
    for t, h in tl.blocks(range(x.shape[0]), range(0, heads, rows), independent=True):
        own = tl.scratch(x[t, h : h + rows].shape)
        own[...] = x[t, h : h + rows].astype(tl.f32)
        rotate_tail(own, cos[t], -sin[t])
        places = codes[t].reshape(heads, d), scales[t].reshape(heads, d // 32)
        store_mx(own, *[each[h : h + rows] for each in places])


@tl.kernel(
    "t k, t g, n depth, n blocks -> t n: e4m3, t n//32: u8",
    cpu={**_mx.CPU_TILES, "bm": 256},
)
def project_groups(
    a: tl.Tensor,
    a_scales: tl.Tensor,
    w_a: tl.Tensor,
    w_a_scales: tl.Tensor,
    codes: tl.Tensor,
    scales: tl.Tensor,
    groups: int,
    *,
    bm: int = 32,
    bn: int = 64,
    bk: int = 128,
) -> None:
    r = w_a.shape[0] // max(groups, 1)
    grid = range(0, a.shape[0], bm), range(groups), range(0, r, bn)
    for i, g, j in tl.blocks(*grid, independent=True):
        own = a.reshape(groups, w_a.shape[1]), a_scales.reshape(groups, w_a_scales.shape[1])
        weight = w_a[g * r : g * r + r], w_a_scales[g * r : g * r + r]
        y = _mx.product((own[0][:, g], own[1][:, g]), weight, (i, j), (bm, bn, bk))
        store_mx(
            y,
            codes.reshape(groups, r)[i : i + bm, g, j : j + bn],
            scales.reshape(groups, r // 32)[i : i + bm, g, j // 32 : j // 32 + bn // 32],
        )
