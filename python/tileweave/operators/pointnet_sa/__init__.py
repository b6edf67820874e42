"""A linear layer on each point, and the maximum over each group of points."""

from __future__ import annotations

from tileweave.operators._arrays import Array, check_axes, check_floats, expect
from tileweave.operators._public import public
from tileweave.operators.pointnet_sa import kernel


@public
def pointnet_sa(points: Array, weight: Array) -> Array:
    """[groups, points, in] and [out, in] give [groups, out]."""
    check_axes(3, points=points)
    check_floats(points=points, weight=weight)
    expect(points.shape[1] > 0, "points", points, "have a point in each group")
    return kernel.pointnet_sa(points, weight)
