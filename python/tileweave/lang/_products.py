"""Matrix products, and the sums that stay in the cube core's accumulators."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tileweave import ir
from tileweave.lang import _dtypes as dt
from tileweave.lang import _reshaping, _tensors, _values
from tileweave.lang._scalars import Scalar, lower, require
from tileweave.lang._storage import Shape, allocate, moved, tile_type, type_of
from tileweave.lang._trace import current

if TYPE_CHECKING:
    from tileweave.lang._tensors import Tensor
    from tileweave.lang._values import Operand, Tile

_GROUP = 32
_FP8 = {dt.e4m3, dt.e5m2}


def _factor(operand: Any) -> Tile:
    if not isinstance(operand, _values.Operand):
        raise TypeError(f"a factor is {operand!r}, but must be a tile")
    # The next trip's load can then overlap this trip's product.
    return (
        _tensors.load(operand, slots=2) if isinstance(operand, _tensors.Tensor) else operand._tile()
    )


def _to_side(staged: ir.Value, space: str, dtype: dt.DType, shape: Shape) -> ir.Value:
    return moved(staged, tile_type(space, dtype, shape, type_of(staged).shape), shape)


def _scales(given: Tensor, factor: ir.Value, shape: Shape, groups: int, layout: str) -> ir.Value:
    if not isinstance(given, _tensors.Tensor) or given.dtype not in (dt.e8m0, dt.u8):
        raise TypeError(f"the scales are {given!r}, but must be a window of an e8m0 or u8 tensor")
    scales = given.view(dt.e8m0)._matrix()
    for extent, wanted in zip(scales.shape, shape, strict=True):
        require(
            extent == wanted,
            f"the scales have the shape {scales.shape}, but need one for each {_GROUP} of K",
        )
    rows, cols = type_of(factor).shape
    kind = replace(
        tile_type("mat", dt.e8m0, shape, (1, 1), layout),
        shape=(rows, groups) if layout == "zz" else (groups, cols),
        fractal=32,
    )
    staged, result = allocate(kind, shape), allocate(replace(kind, space="scaling"), shape)
    scales._transfer(staged, loads=True)
    current().builder.tget_scale_addr(factor, result)
    current().builder.tmov(staged, result)
    return result


def _check_types(a: dt.DType, b: dt.DType, scaled: bool) -> None:
    if scaled and not ({a, b} <= _FP8 or a is b is dt.e2m1x2):
        raise TypeError(f"the factors are {a} and {b}, but with scales both must be FP8, or e2m1x2")
    if not scaled and not (
        {a, b} <= _FP8 or (a is b and a in (dt.f32, dt.f16, dt.bf16, dt.i8, dt.hif8))
    ):
        raise TypeError(
            f"the factors are {a} and {b}, but must both be f32, f16, bf16, i8, hif8 or FP8; use "
            "astype()"
        )


def matmul(left: Operand, right: Operand, scales: tuple[Tensor, Tensor] | None = None) -> Tile:
    """`left @ right`, summed in f32, or in i32 for i8.

    MX `scales` are windows of shape [M, K/32] and [K/32, N]. FP4 values are paired along K.
    """
    a, b = _factor(left), _factor(right)
    _check_types(a.dtype, b.dtype, scales is not None)
    require(a.shape[1] == b.shape[0], f"the shapes {a.shape} and {b.shape} differ in K")
    if a._room[1] != b._room[0] or (scales and a._room[1] % 64):
        rule = "multiples of 64 elements" if a._room[1] == b._room[0] else "equal"
        raise ValueError(
            f"the factors have room for {a._room[1]} and {b._room[0]} of K, but those must be "
            f"{rule}"
        )
    dtype, shape, room = a.dtype._wide, (a.shape[0], b.shape[1]), (a._room[0], b._room[1])
    trace = current()
    location = trace.builder.location

    def multiply(sums: ir.Value, adds: bool) -> None:
        outer, trace.builder.location = trace.builder.location, location
        inputs = [
            _to_side(x._place("mat"), side, x.dtype, x.shape)
            for x, side in ((a, "left"), (b, "right"))
        ]
        if scales:
            unit = _GROUP // 2 if a.dtype is dt.e2m1x2 else _GROUP
            used, groups = (a.shape[1] + unit - 1) // unit, a._room[1] // unit
            inputs.insert(1, _scales(scales[0], inputs[0], (shape[0], used), groups, "zz"))
            inputs.append(_scales(scales[1], inputs[2], (used, shape[1]), groups, "nn"))
        name = "tmatmul" + "_mx" * bool(scales) + "_acc" * adds
        getattr(trace.builder, name)(*[sums] * adds, *inputs, sums)
        trace.builder.location = outer

    def make(space: str) -> ir.Value | None:
        if space != "acc":
            return None
        sums = allocate(tile_type("acc", dtype, shape, room), shape)
        multiply(sums, False)
        return sums

    product = _values.Tile(dtype, shape, room, make)
    product._is_sum = True
    product._add_to = lambda sums: multiply(sums, True)
    return product


def _zero_sums(like: Tile) -> ir.Value:
    """Only a product can write an accumulator."""
    (m, n), (rows, cols) = like.shape, like._room
    # What an NPU makes of a product without terms is not documented.
    depth = 0 if current().for_cpu else 16
    factors = []
    for side, shape, room in (
        ("left", (m, depth), (rows, 16)),
        ("right", (depth, n), (16, cols)),
    ):
        zeros = allocate(tile_type("mat", dt.f32, shape, room), shape)
        current().builder.texpands(lower(0.0, "f32"), zeros)
        factors.append(_to_side(zeros, side, dt.f32, shape))
    sums = allocate(tile_type("acc", dt.f32, like.shape, like._room), like.shape)
    current().builder.tmatmul(factors[0], factors[1], sums)
    return sums


def claim_sums(value: Any) -> ir.Value | None:
    """The accumulator that holds a tile, if products can be added in its place from here on."""
    if not isinstance(value, _values.Tile):
        return None
    if value.dtype is dt.f32 and not isinstance(value._filling, Scalar) and value._filling == 0:
        return _zero_sums(value)
    if not value._is_sum or value._scope != current().scope:
        return None
    sums = value._place("acc")
    # Whatever still needs the old value gets it by a move, which stands before the next product.
    value._is_sum = False
    return sums


def accumulate(total: Any, product: Any) -> Any:
    """`total + product`for a variable that is then rebound, in the cube core if possible."""
    tiles = isinstance(total, _values.Tile) and isinstance(product, _values.Tile)
    if (
        not tiles
        or not total._is_sum
        or product._add_to is None
        or (total.dtype, total._room) != (product.dtype, product._room)
    ):
        return total + product
    sums = claim_sums(total)
    if sums is None:
        return total + product
    shape, room = _reshaping.common_shape([total, product])
    product._add_to(sums)
    return _values.Tile._holding(sums, total.dtype, shape, room)
