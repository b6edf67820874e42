"""Products over batch axes that broadcast."""

from __future__ import annotations

import math

from tileweave.operators._arrays import Array, broadcast, check_axes, check_floats, expect
from tileweave.operators._public import public
from tileweave.operators.batch_matmul import kernel

_AXES = 6


@public
def batch_matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    """[..., M, K] @ [..., N, K]ᵀ + bias, with up to 4 batch axes. bias is [N] or [..., N]."""
    check_axes(range(2, _AXES + 1), a=a, b=b)
    check_floats(a=a, b=b)
    (m, k), n = a.shape[-2:], b.shape[-2]
    left, right = ((1,) * (_AXES - x.ndim) + tuple(x.shape[:-2]) for x in (a, b))
    fits = all(x == y or 1 in (x, y) for x, y in zip(left, right, strict=True)) and b.shape[-1] == k
    expect(fits, "b", b, f"broadcast with a, which is {list(a.shape)}, and end with its K")
    batch = tuple(y if x == 1 else x for x, y in zip(left, right, strict=True))
    shape = (*batch[_AXES - max(a.ndim, b.ndim) :], m, n)
    if bias is not None:
        check_axes(bias=bias)
        expect(
            tuple(bias.shape) in ((n,), (*shape[:-2], n)),
            "bias",
            bias,
            f"be {[n]} or {[*shape[:-2], n]}",
        )
    if math.prod(right) == 1 and (bias is None or bias.ndim == 1):
        # One tall product packs the shared weight less often.
        m, batch = math.prod(batch) * m, right
        a = a.reshape(m, k)
    biases = None if bias is None else broadcast(bias, (*batch, n))
    return kernel.batch_matmul(
        broadcast(a, (*batch, m, k)), broadcast(b, (*batch, n, k)), biases
    ).reshape(shape)
