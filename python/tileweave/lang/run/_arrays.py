"""NumPy arrays and PyTorch tensors, seen alike."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tileweave.lang.front._program import Layout
from tileweave.lang.ops._dtypes import DType, as_dtype, packed

# For NumPy's exact search for a shared byte, which at worst takes exponential time.
_MAX_OVERLAP_WORK = 1 << 20


class Description(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    # In elements.
    strides: tuple[int, ...]

    def layout(self) -> Layout:
        moving = [axis for axis, extent in enumerate(self.shape) if extent > 1]
        if 0 in self.shape or all(
            self.strides[axis] == np.prod(self.shape[axis + 1 :]) for axis in moving
        ):
            return None
        return max(
            (axis for axis, stride in enumerate(self.strides) if stride == 1 or axis not in moving),
            default=-1,
        )

    def span(self) -> tuple[int, int]:
        """From the first element's address to the lowest byte, and to beyond the highest."""
        reaches = [
            (extent - 1) * stride * self.dtype.bytes
            for extent, stride in zip(self.shape, self.strides, strict=True)
        ]
        return sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches) + self.dtype.bytes

    def _at(self, address: int) -> Any:
        """An array that lies there, and is never read."""
        interface = {
            "version": 3,
            "data": (address, True),
            "typestr": f"|V{self.dtype.bytes}",
            "shape": self.shape,
            "strides": tuple(stride * self.dtype.bytes for stride in self.strides),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def overlaps(self, other: Description, distance: int) -> bool:
        """With one that starts so many bytes later. Also if that is too hard to decide."""
        ours, theirs = self._at(1 << 60), other._at((1 << 60) + distance)
        return np.may_share_memory(ours, theirs, _MAX_OVERLAP_WORK)  # type: ignore[arg-type]

    def repeats_elements(self) -> bool:
        reach = 1
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride < reach:
                return 0 not in self.shape
            reach += stride * (extent - 1)
        return False


def is_torch(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and isinstance(
        array, getattr(sys.modules.get("torch"), "Tensor", ())
    )


def is_packed(array: Any) -> bool:
    return isinstance(
        array, getattr(sys.modules.get("tileweave.torch._packed"), "PackedWeight", ())
    )


def fingerprint(array: Any) -> tuple[object, int]:
    """All that a launch depends on, and the address."""
    if isinstance(array, np.ndarray):
        return (array.dtype, array.shape, array.strides, array.flags.writeable), array.ctypes.data
    if is_packed(array):
        return (array.shape, array._data.stride(0)), array._data.data_ptr()
    try:
        facts = array.dtype, array.shape, array.stride(), array.is_cpu, array.is_neg()
        return (*facts, not array.data_ptr()), array.data_ptr()
    except (AttributeError, RuntimeError):
        return type(array), 0


def describe(array: Any, what: str) -> Description:
    if isinstance(array, np.ndarray):
        if any(stride % array.itemsize for stride in array.strides):
            raise ValueError(
                f"{what} has the strides {array.strides}, which must be whole elements"
            )
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return Description(as_dtype(array.dtype, f"the type of {what}"), array.shape, strides)
    if is_packed(array):
        # The weights of a stack lie so many bytes apart.
        *stack, rows, cols = array.shape
        return Description(
            packed, (*stack, rows, cols), (*array._data.stride()[: len(stack)], cols, 1)
        )
    if not is_torch(array):
        raise TypeError(
            f"{what} is a {type(array).__name__}, but must be a NumPy array or a PyTorch tensor"
        )
    if not array.is_cpu or array.is_neg() or (array.numel() and not fingerprint(array)[1]):
        raise ValueError(f"{what} must be a plain tensor in the CPU's memory")
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(array).tangent is not None:
        raise ValueError(f"{what} has a tangent, but kernels have no forward-mode derivative")
    return Description(
        as_dtype(array.dtype, f"the type of {what}"), tuple(array.shape), array.stride()
    )


def native_dtype(dtype: DType, for_torch: bool) -> Any:
    if for_torch:
        return getattr(sys.modules["torch"], dtype._python)
    with contextlib.suppress(ImportError):
        import ml_dtypes  # noqa: F401
    try:
        return np.dtype(dtype._python)
    except TypeError:
        raise TypeError(f"NumPy has no {dtype._python}; install ml_dtypes") from None


def as_numpy(array: Any, what: str) -> Any:
    """A packed weight gives its values."""
    if isinstance(array, np.ndarray):
        return array
    array = array.dequantize() if is_packed(array) else array
    dtype = describe(array, what).dtype
    raw = array.detach().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
    return raw.view(native_dtype(dtype, for_torch=False)).reshape(array.shape)


def allocator(shape: Sequence[int], dtype: DType, for_torch: bool) -> Callable[[], Any]:
    kind = native_dtype(dtype, for_torch)
    if for_torch:
        return functools.partial(sys.modules["torch"].empty, shape, dtype=kind, device="cpu")
    return functools.partial(np.empty, shape, kind)
