"""Adds a value to each stream, gated by how well the stream matches its key."""

from __future__ import annotations

import math

from tileweave.operators._arrays import (
    Array,
    check_axes,
    check_floats,
    expect,
    flags,
)
from tileweave.operators._public import public
from tileweave.operators.engram_gate import kernel


@public
def engram_gate(
    x: Array,
    key: Array,
    value: Array,
    weight: Array,
    image_mask: Array | None = None,
    *,
    eps: float = 1e-6,
    clamp: float = 1e-6,
) -> Array:
    """x + sigmoid(copysign(sqrt(max(|a|, clamp)), a)) · value, but x where the mask is true.

    x and key are [..., C, D], value [..., D] and weight [C, D]. `a` is the sum of x · weight · key
    over D, divided by sqrt(D) and by the roots of the mean squares of x and of key.
    """
    check_axes(range(2, 9), x=x, key=key)
    check_floats(x=x, key=key, value=value)
    check_axes(x.ndim - 1, value=value)
    mask = None if image_mask is None else flags(image_mask, "image_mask")
    leading, (c, d) = tuple(x.shape[:-2]), x.shape[-2:]
    for name, array, shape in (
        ("key", key, tuple(x.shape)),
        ("value", value, (*leading, d)),
        ("image_mask", mask, leading),
    ):
        expect(array is None or tuple(array.shape) == shape, name, array, f"be {list(shape)}")
    t = math.prod(leading)
    mask = None if mask is None else mask.reshape(t)
    return kernel.engram_gate(
        x.reshape(t, c, d),
        key.reshape(t, c, d),
        value.reshape(t, d),
        weight,
        mask,
        eps=eps,
        clamp=clamp,
    ).reshape(x.shape)
