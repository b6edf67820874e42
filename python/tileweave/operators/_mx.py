"""Operands in MX formats, before a launch and within a kernel. Plain bytes are pairs of FP4."""

from typing import Any

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, expect, type_among
from tileweave.operators._orders import in_rows

CPU_TILES = {"bm": 512, "bn": 256, "bk": 1024}
FP4, FP8 = (tl.u8, tl.e2m1x2), (tl.e4m3, tl.e5m2)


def checked(
    name: str, codes: Array, scales: Array, kinds: tuple[tl.DType, ...], transposed: bool = False
) -> tuple[int, Array]:
    """K, and the scales as [rows, ceil(K / 32)]."""
    check_axes(2, **{name: codes})
    check_axes((2, 3), **{f"{name}_scales": scales})
    pairs = type_among(codes.dtype, f"the type of {name}", kinds) in FP4
    type_among(scales.dtype, f"the type of {name}_scales", (tl.u8, tl.e8m0))
    rows, depth = (codes.shape[0], codes.shape[1] * (1 + pairs))[:: -1 if transposed else 1]
    blocks, doubles = -(-depth // 32), -(-depth // 64)
    shapes = (
        [[doubles, rows, 2], [blocks, rows]] if transposed else [[rows, doubles, 2], [rows, blocks]]
    )
    expect(list(scales.shape) in shapes, f"{name}_scales", scales, f"be {shapes[0]} or {shapes[1]}")
    scales = scales.swapaxes(0, 1) if transposed else scales
    return depth, scales.reshape(rows, 2 * doubles)[:, :blocks] if scales.ndim == 3 else scales


def _factor(
    codes: tl.Tensor, first: int, size: int, k: int, bk: int, transposed: bool, widens: bool
) -> Any:
    if codes.dtype not in FP4:
        return (codes.T if transposed else codes)[first : first + size, k : k + bk]
    pairs = codes.view(tl.e2m1x2)
    if transposed:
        return pairs[k : k + bk, first // 2 : first // 2 + size // 2].astype(tl.e4m3).T
    window = pairs[first : first + size, k // 2 : k // 2 + bk // 2]
    return window.astype(tl.e4m3) if widens else window


def matmul(
    a: tl.Tensor,
    a_scales: tl.Tensor,
    b: tl.Tensor,
    b_scales: tl.Tensor,
    corner: tuple[int, int, int],
    tiles: tuple[int, int, int],
    transposed: tuple[bool, bool] = (False, False),
) -> tl.Tile:
    """Of the tile of rows, columns and K at a corner. FP4 meets anything but its like as E4M3."""
    (i, j, k), (bm, bn, bk) = corner, tiles
    widens = any(transposed) or (a.dtype in FP4) != (b.dtype in FP4)
    blocks = slice(k // 32, k // 32 + bk // 32)
    left = _factor(a, i, bm, k, bk, transposed[0], widens)
    right = _factor(b, j, bn, k, bk, transposed[1], widens)
    return tl.matmul(left, right.T, (a_scales[i : i + bm, blocks], b_scales[j : j + bn, blocks].T))


def product(
    a: tuple[tl.Tensor, tl.Tensor],
    b: tuple[tl.Tensor, tl.Tensor],
    corner: tuple[int, int],
    tiles: tuple[int, int, int],
    transposed: tuple[bool, bool] = (False, False),
    total: Any = None,
) -> tl.Tile:
    """The same over all of K, for pairs of codes and scales. It adds to a `total` if given."""
    (i, j), (bm, bn, bk) = corner, tiles
    if total is None:
        total = tl.zeros((a[1][i : i + bm].shape[0], b[1][j : j + bn].shape[0]))
    for k in range(0, 32 * a[1].shape[1], bk):
        total += matmul(*a, *b, (i, j, k), tiles, transposed)
    result: tl.Tile = total
    return result


def operand(
    name: str, codes: Array, scales: Array, depth: int | None = None, kinds: Any = FP8
) -> tuple[Array, Array]:
    """A factor [rows, K], which may be in NZ order, and its scales."""
    codes = in_rows(codes, name)
    own, scales = checked(name, codes, scales, kinds)
    expect(depth is None or own == depth, name, codes, f"hold K = {depth} values in a row")
    return codes, scales


def paired(scales: Array) -> Array:
    """[..., K / 32] as [..., K / 64, 2]."""
    return scales.reshape(*scales.shape[:-1], scales.shape[-1] // 2, 2)


def join(a: tuple[tl.Tensor, tl.Tensor], rows: tl.Tensor) -> None:
    """Lays each row's scales behind its codes, so that both travel in one message."""
    rows[:, : a[0].shape[1]], rows[:, a[0].shape[1] :] = a[0].view(tl.u8), a[1].view(tl.u8)


def parted(rows: tl.Tensor, like: tl.Tensor) -> tuple[tl.Tensor, tl.Tensor]:
    return rows[:, : like.shape[1]].view(like.dtype), rows[:, like.shape[1] :]
