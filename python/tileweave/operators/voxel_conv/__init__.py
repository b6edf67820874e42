"""A dense convolution in two dimensions, without a bias."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

import tileweave.lang as tl
from tileweave.lang.run._runtime import ask
from tileweave.operators._arrays import (
    Array,
    check_axes,
    check_floats,
    count_cores,
    empty,
    expect,
    moved,
)
from tileweave.operators._public import public
from tileweave.operators.voxel_conv import kernel, winograd

# With fewer, the products are too short to pay for transforming their factors.
_LEAST_CHANNELS = 32


def _spread(given: Any, name: str, count: int, least: int) -> list[int]:
    values = list(given) if isinstance(given, Sequence) else [given]
    fits = len(values) in (1, 2, count) and all(
        isinstance(each, Integral) and least <= int(each) < 1 << 20 for each in values
    )
    expect(fits, name, given, f"be one integer, or up to {count}, from {least} to below 2^20")
    return [int(each) for each in values for _ in range(count // len(values))]


@public
def voxel_conv(
    x: Array,
    weight: Array,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0, 0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    direct: bool = False,
) -> Array:
    """[N, Ci, H, W] and [Co, Ci / groups, Kh, Kw] give [N, Co, Ho, Wo].

    The padding is zeros: (top, bottom, left, right), or one number for each axis, or one for all.
    Unless `direct`, a filter of three rows may go by Winograd's method, in FP32, whose rounding is
    that of the largest input under the filter times the largest weight. With an infinity or a NaN
    among those, the result is computed directly.
    """
    check_axes(4, x=x, weight=weight)
    check_floats(x=x, weight=weight)
    (n, ci, h, w), (co, part, kh, kw) = x.shape, weight.shape
    expect(
        groups >= 1 and part * groups == ci and co % groups == 0 and min(kh, kw) >= 1,
        "weight",
        weight,
        f"be [a multiple of groups, {ci} / groups, Kh, Kw], with groups = {groups}",
    )
    (sh, sw), (dh, dw) = _spread(stride, "stride", 2, 1), _spread(dilation, "dilation", 2, 1)
    top, bottom, left, right = _spread(padding, "padding", 4, 0)
    ho, wo = (
        (h + top + bottom - dh * (kh - 1) - 1) // sh + 1,
        (w + left + right - dw * (kw - 1) - 1) // sw + 1,
    )
    expect(min(ho, wo) >= 1, "x", x, "be at least as large as the dilated kernel, once padded")
    tiles, cores, pitch = winograd.three_rows.defaults, count_cores(), w + left + right
    suits = (kh, sh, sw, dh, dw) == (3, 1, 1, 1, 1) and part >= _LEAST_CHANNELS
    # Twice the speed of FP32 beats two thirds of its products.
    direct = direct or (tl.bf16 == x.dtype and bool(ask("multiplies_bf16")))
    if suits and not direct and pitch <= tiles["bn"]:
        taps = moved(weight.reshape(co * part, kh * kw), 1, 0).reshape(kh, kw, co, part)
        spaces = (
            empty(x, (cores, 2, part, 2 * tiles["bn"] + 16)),
            empty(x, (cores, tiles["bm"], tiles["bn"])),
            np.zeros(cores, np.float32),
        )
        y, _, _, sums = winograd.three_rows(
            x, taps, empty(x, (n, co, ho, wo)), *spaces, groups, pitch, top, left, blocks=cores
        )
        # The method takes differences, which make NaN of an infinity.
        if np.isfinite(sums).all():
            return y
    tiles = kernel.voxel_conv.defaults
    y, patches = empty(x, (n, co, ho * wo)), empty(x, (cores, tiles["bk"], tiles["bn"]))
    y, _ = kernel.voxel_conv(
        x,
        weight.reshape(co, part * kh * kw),
        y,
        patches,
        groups,
        wo,
        kh,
        kw,
        sh,
        sw,
        dh,
        dw,
        top,
        left,
        blocks=cores,
    )
    return y.reshape(n, co, ho, wo)
