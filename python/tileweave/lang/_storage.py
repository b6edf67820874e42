"""Where the elements of tiles lie on the chip."""

from __future__ import annotations

from dataclasses import replace

from tileweave import ir
from tileweave.lang._dtypes import DType
from tileweave.lang._scalars import Index, lower
from tileweave.lang._trace import Loop, current

Shape = tuple[Index, Index]
Room = tuple[int, int]

# In elements. With one unit for all types, a conversion keeps a tile's extents.
_UNIT = 32
_LAYOUTS = {"vec": "nd", "mat": "nz", "left": "zz", "right": "zn", "acc": "nz"}


def padded(extent: int) -> int:
    return -(-extent // _UNIT) * _UNIT


def tile_type(
    space: str, dtype: DType, shape: Shape, room: Room, layout: str | None = None
) -> ir.TileType:
    rows, cols = shape
    valid = (rows, cols) if isinstance(rows, int) and isinstance(cols, int) else (None, None)
    extents = (room[0] if space == "vec" else padded(room[0]), padded(room[1]))
    fractal = 1024 if space == "acc" else 512
    return ir.TileType(space, extents, dtype._pto, valid, layout or _LAYOUTS[space], fractal)


def type_of(buffer: ir.Value) -> ir.TileType:
    assert isinstance(buffer.type, ir.TileType)
    return buffer.type


def _is_dynamic(kind: ir.TileType) -> bool:
    return kind.valid == (None, None)


def allocate(kind: ir.TileType, shape: Shape) -> ir.Value:
    rows, cols = map(lower, shape) if _is_dynamic(kind) else (None, None)
    return current().builder.alloc_tile(kind, valid_row=rows, valid_col=cols)


def with_shape(buffer: ir.Value, shape: tuple[ir.Value, ir.Value]) -> ir.Value:
    if _is_dynamic(type_of(buffer)):
        current().builder.set_validshape(buffer, *shape)
    return buffer


def next_slot(kind: ir.TileType, shape: Shape, slots: int, loop: Loop | None) -> ir.Value:
    """A buffer of a ring, which each trip of the loop moves on by one."""
    if slots == 1 or loop is None:
        return allocate(kind, shape)
    trace = current()
    with trace.builder.at(loop.before):
        rows, cols = map(lower, kind.shape) if _is_dynamic(kind) else (None, None)
        ring = trace.builder.alloc_multi_tile(
            f"!pto.multi_tile_buf<{kind}, count={slots}>", valid_row=rows, valid_col=cols
        )
    slot = trace.pure("arith.remsi", [loop.trip(), lower(slots)], "index")
    valid = lower(shape[0]), lower(shape[1])
    return with_shape(trace.builder.multi_tile_get(ring, slot, kind), valid)


def as_column(row: ir.Value, length: Index, rows: int = 1) -> ir.Value:
    """A column is kept as a row, and only reductions and broadcasts see it upright."""
    kind = type_of(row)
    valid = (length, 1) if isinstance(length, int) else (None, None)
    # pto-isa's CPU mode wants as many rows as the reduced tile has, if that many are a whole block.
    upright = replace(
        kind,
        shape=(rows if rows % 8 == 0 and rows <= kind.shape[1] else kind.shape[1], 1),
        valid=valid,
        layout="dn",
    )
    shape = lower(length), lower(1)
    return with_shape(current().builder.treshape(row, upright), shape)


def moved(source: ir.Value, kind: ir.TileType, shape: Shape) -> ir.Value:
    target = allocate(kind, shape)
    current().builder.tmov(source, target)
    return target
