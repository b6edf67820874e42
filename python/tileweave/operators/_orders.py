"""Weights in Ascend's NZ order: [R, C] as [C / w, R / 16, 16, w], where w elements are 32 bytes."""

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, expect, flat

_STRIP_BYTES, _FRACTAL_ROWS = 32, 16


@tl.kernel("g strips rows width -> g rows strips*width")
def _from_nz(stored: tl.Tensor, plain: tl.Tensor, *, width: int, size: int = 64) -> None:
    count, strips, rows, _ = stored.shape
    for g, i in tl.blocks(range(count), range(0, rows, size)):
        for j in range(strips):
            plain[g, i : i + size, j * width : j * width + width] = stored[g, j, i : i + size]


def in_rows(weight: Array, name: str, axes: int = 2) -> Array:
    """A copy, if it has the two further axes of NZ. Otherwise the weight itself."""
    check_axes(**{name: weight})
    if weight.ndim != axes + 2:
        return weight
    *leading, strips, fractals, height, width = weight.shape
    fractal = _FRACTAL_ROWS, _STRIP_BYTES // weight.itemsize
    rule = f"have {axes} axes, or be in NZ order and end in {list(fractal)}"
    expect((height, width) == fractal, name, weight, rule)
    plain = _from_nz(flat(weight.reshape(*leading, strips, fractals * height, width), 3))
    return plain.reshape(*leading, *plain.shape[1:])
