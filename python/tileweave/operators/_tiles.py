"""What the library's kernels share."""

from typing import Any

import tileweave.lang as tl

# A CPU packs b once for each tile, so it wants many rows.
CPU_TILES = {"bm": 512, "bn": 512}


def product(a: tl.Tensor, b: tl.Tensor) -> tl.Tile:
    """Of some rows and some columns, over all of K."""
    assert a.dtype in (tl.f32, tl.bf16, tl.f16), (
        f"the factors are {a.dtype}, but must be f32, bf16 or f16"
    )
    return a @ b


def magnitude_bits(x: tl.Tile) -> Any:
    """They have the order of the magnitudes, with infinity and then NaN last."""
    return x.astype(tl.f32).view(tl.i32) & 0x7FFFFFFF


def exponent_up(x: tl.Tile) -> Any:
    """The biased exponent of the least power of two that is at least x, or 255."""
    return (tl.minimum(magnitude_bits(x), 0x7F800000) + 0x7FFFFF) >> 23


def power_of_two(biased: tl.Tile) -> Any:
    return (biased << 23).view(tl.f32)
