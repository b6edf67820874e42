"""What the kernels around attention share."""

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, check_axes, expect, shaped
from tileweave.operators.helpers.rotary import rotate_tail

CPU_TILES = {"bm": 256, "bn": 512, "bk": 1280, "rows": 16}


def check_tables(cos: Array, sin: Array, tokens: int, width: int) -> None:
    check_axes(2, cos=cos)
    shaped(sin, "sin", *shaped(cos, "cos", tokens, None).shape)
    fits = 0 < cos.shape[1] <= width and cos.shape[1] % 2 == 0
    expect(fits, "cos", cos, f"have an even number of channels, from 2 to {width}")


def check_width(name: str, array: Array, width: int, unit: int = 64) -> None:
    expect(
        width > 0 and width % unit == 0, name, array, f"give a positive multiple of {unit} channels"
    )


def rotated_heads(
    a: tuple[tl.Tensor, tl.Tensor],
    b: tuple[tl.Tensor, tl.Tensor],
    tables: tuple[tl.Tensor, tl.Tensor],
    corner: tuple[int, int],
    d: int,
    tiles: tuple[int, int, int],
    rows: int,
) -> tl.Tensor:
    """Whole heads of a @ bᵀ in scratch memory: `heads_in` of them, from the corner's head on."""
    (i, h), (bm, bn, _), most = corner, tiles, heads_in(d, tiles[1]) * d
    own = b[0][h * d : h * d + most], b[1][h * d : h * d + most]
    result = tl.scratch((a[0][i : i + bm].shape[0], own[0].shape[0]))
    for j in range(0, result.shape[1], bn):
        result[:, j : j + bn] = _mx.product(a, own, (i, j), tiles)
    for r in range(0, result.shape[0], rows):
        cos, sin = [tl.load(x[i : i + bm][r : r + rows]) for x in tables]
        for j in range(0, result.shape[1], d):
            rotate_tail(result[r : r + rows, j : j + d], cos, sin)
    return result


def heads_in(d: int, bn: int) -> int:
    return max(bn // d, 1)
