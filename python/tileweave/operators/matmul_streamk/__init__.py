"""A product whose few or leftover tiles are cut along K, so that all cores finish together."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, check_floats, count_cores, empty, expect
from tileweave.operators._public import public
from tileweave.operators.matmul_streamk import kernel


@public
def matmul_streamk(a: Array, b: Array, *, cores: int | None = None) -> Array:
    """[M, K] @ [K, N]. The order of summation depends on `cores`, by default this process's."""
    cores = count_cores() if cores is None else cores
    expect(cores in range(1, 1025), "cores", cores, "be from 1 to 1024")
    check_axes(2, a=a, b=b)
    check_floats(a=a, b=b)
    tiles = kernel.multiply.defaults
    partial = empty(a, (cores, 2, tiles["bm"], tiles["bn"]), tl.f32)
    c, partial = kernel.multiply(a, b, partial=partial, blocks=cores)
    return kernel.add_up(partial, c, steps=max(-(-a.shape[1] // tiles["step"]), 1))
