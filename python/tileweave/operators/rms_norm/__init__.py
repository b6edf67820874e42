"""Normalises by the root of the mean square."""

from __future__ import annotations

import math

from tileweave.operators._arrays import Array, check_axes
from tileweave.operators._public import gradient_of, public
from tileweave.operators.rms_norm import gradient, kernel


@public
def rms_norm(x: Array, gamma: Array, eps: float = 1e-6) -> tuple[Array, Array]:
    """y = x · rstd · gamma, over the axes that gamma spans. rstd is FP32, and keeps them as 1."""
    if getattr(x, "ndim", 0) == 2 and getattr(gamma, "ndim", 0) == 1:
        y, rstd = kernel.rms_norm(x, gamma, eps=eps)
        return y, rstd.reshape(-1, 1)
    check_axes(x=x, gamma=gamma)
    leading = tuple(x.shape[: x.ndim - gamma.ndim])
    if gamma.ndim == 0 or (*leading, *gamma.shape) != tuple(x.shape):
        raise ValueError(
            f"rms_norm: gamma has the shape {list(gamma.shape)}, but must have the last extents "
            f"of x, which is {list(x.shape)}"
        )
    y, rstd = kernel.rms_norm(
        x.reshape(math.prod(leading), math.prod(gamma.shape)), gamma.reshape(-1), eps=eps
    )
    return y.reshape(x.shape), rstd.reshape(*leading, *[1] * gamma.ndim)


@gradient_of(rms_norm, "y", "rstd")
def _backward(
    x: Array, gamma: Array, rstd: Array, grad_y: Array, grad_rstd: Array
) -> tuple[Array, Array]:
    m, n = math.prod(rstd.shape), math.prod(gamma.shape)
    grad_x, grad_gamma = gradient.rms_norm_backward(
        x.reshape(m, n),
        gamma.reshape(n),
        rstd.reshape(m),
        grad_y.reshape(m, n),
        grad_rstd.reshape(m),
    )
    return grad_x.reshape(x.shape), grad_gamma.reshape(gamma.shape)
