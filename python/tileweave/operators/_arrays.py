"""What the operators do to NumPy arrays and PyTorch tensors alike, before a launch."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import tileweave.lang as tl
from tileweave.lang.ops._dtypes import as_dtype
from tileweave.lang.run._arrays import is_torch, native_dtype

Array: TypeAlias = Any
#: An array that the operator changes.
Updated: TypeAlias = Any
#: A list of arrays, or one whose first axis stands for that.
Arrays: TypeAlias = Any
#: Of NumPy, PyTorch or the language.
ElementType: TypeAlias = Any
#: A ProcessGroup.
Group: TypeAlias = Any

FLOATS = (tl.f32, tl.bf16, tl.f16)
_MOST_CORES = 256


def count_cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_CORES)


def expect(holds: bool, name: str, value: Any, rule: str) -> None:
    if not holds:
        found = (
            f"has the shape {list(value.shape)}" if getattr(value, "shape", ()) else f"is {value!r}"
        )
        raise ValueError(f"{name} {found}, but must {rule}")


def check_axes(counts: int | Sequence[int] = range(65), /, **arrays: Array) -> None:
    allowed = [counts] if isinstance(counts, int) else counts
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) and not is_torch(array):
            raise TypeError(
                f"{name} is a {type(array).__name__}, but must be a NumPy array or a PyTorch tensor"
            )
        if getattr(array, "is_cuda", False):
            raise ValueError(f"{name} is on {array.device}, but must be in the CPU's memory")
        if array.ndim not in allowed:
            expect(False, name, array, f"have {' or '.join(map(str, allowed))} axes")


def type_among(given: ElementType, name: str, allowed: Sequence[tl.DType]) -> tl.DType:
    dtype = as_dtype(given, name)
    if dtype not in allowed:
        raise TypeError(f"{name} is {dtype}, but must be one of {', '.join(map(str, allowed))}")
    return dtype


def empty(like: Array, shape: Sequence[int], dtype: ElementType = None) -> Array:
    kind = like.dtype if dtype is None else native_dtype(as_dtype(dtype), is_torch(like))
    return like.new_empty(shape, dtype=kind) if is_torch(like) else np.empty(shape, kind)


def zeros(like: Array) -> Array:
    array = empty(like, like.shape)
    array[...] = 0
    return array


def result(
    like: Array, shape: Sequence[int], out_dtype: ElementType, default: ElementType
) -> Array:
    return empty(
        like, shape, type_among(default if out_dtype is None else out_dtype, "out_dtype", FLOATS)
    )


def broadcast(array: Array, shape: Sequence[int]) -> Array:
    return array.expand(shape) if is_torch(array) else np.broadcast_to(array, shape)


def moved(array: Array, source: int, target: int) -> Array:
    """Without gaps, so a copy unless the axis stays."""
    if is_torch(array):
        return array.movedim(source, target).contiguous()
    return np.ascontiguousarray(np.moveaxis(array, source, target))


def integers(given: Any, name: str) -> Array:
    """Takes lists too. A kernel reads 32 and 64 bits alike."""
    if given is None:
        return None
    if not is_torch(given):
        given = np.asarray(given)
        if given.dtype.kind in "iu" or not given.size:
            return given if given.dtype == np.int32 else given.astype(np.int64, copy=False)
    if not str(given.dtype).endswith((".int32", ".int64")):
        raise TypeError(f"{name} holds {given.dtype}, but must hold integers of 32 or 64 bits")
    return given


def flags(given: Array, name: str) -> Array:
    """Booleans as bytes."""
    given = given if is_torch(given) else np.asarray(given)
    if not str(given.dtype).endswith(("bool", "uint8")):
        raise TypeError(f"{name} holds {given.dtype}, but must hold booleans")
    return given.view(native_dtype(tl.u8, is_torch(given)))


def check_floats(**arrays: Array) -> None:
    """All must have one type. Those that are None are left out."""
    allowed: Sequence[tl.DType] = FLOATS
    for name, array in arrays.items():
        if array is not None:
            check_axes(**{name: array})
            allowed = [type_among(array.dtype, f"the type of {name}", allowed)]


def narrowed(given: Array) -> Array:
    """To 32 bits. What does not fit saturates, so it stays out of range."""
    if given is None or str(given.dtype).endswith("int32"):
        return given
    clipped = given.clip(-(1 << 31), (1 << 31) - 1)
    return clipped.int() if is_torch(given) else clipped.astype(np.int32)


def indices(given: Any, name: str, *shape: int | None) -> Array:
    """Of 32 bits, and with these extents, of which None is any."""
    return shaped(narrowed(integers(given, name)), name, *shape)


def shaped(array: Array, name: str, *shape: int | None) -> Array:
    check_axes(**{name: array})
    fits = array.ndim == len(shape) and all(
        wanted is None or own == wanted for own, wanted in zip(array.shape, shape, strict=True)
    )
    if not fits:
        expect(False, name, array, f"be {list(shape)}".replace("None", "any"))
    return array


def viewed(array: Array, dtype: tl.DType) -> Array:
    return array.view(native_dtype(dtype, is_torch(array)))


def flat(array: Array, kept: int) -> Array:
    """With all axes joined but the last so many."""
    if array is None:
        return None
    return array.reshape(
        math.prod(array.shape[: array.ndim - kept]), *array.shape[array.ndim - kept :]
    )


def table_of(array: Array) -> Array:
    """A matrix of its last axis, whose rows a kernel can gather. A copy, if its gaps need that."""
    rows = flat(array, 1)
    is_dense = rows.stride(1) == 1 if is_torch(rows) else rows.strides[1] == rows.itemsize
    return rows if is_dense else moved(rows, 0, 0)


def like(other: Array, array: Array) -> Array:
    """A list has become a NumPy array, which PyTorch does not take everywhere."""
    return sys.modules["torch"].as_tensor(array) if is_torch(other) else array


def factor(given: Any, name: str) -> Array:
    """One FP32 element, from a number or from a tensor that has one."""
    array: Array = given if is_torch(given) else np.asarray(given, np.float32)
    expect(all(extent == 1 for extent in array.shape), name, array, "be one number")
    return (array.float() if is_torch(array) else array).reshape(1)
