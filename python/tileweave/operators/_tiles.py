"""What the library's kernels share."""

import tileweave.lang as tl

# A CPU packs b once for each tile, so it wants many rows.
CPU_TILES = {"bm": 512, "bn": 512}


def product(a: tl.Tensor, b: tl.Tensor) -> tl.Tile:
    """Of some rows and some columns, over all of K."""
    assert a.dtype in (tl.f32, tl.bf16, tl.f16), (
        f"the factors are {a.dtype}, but must be f32, bf16 or f16"
    )
    return a @ b
