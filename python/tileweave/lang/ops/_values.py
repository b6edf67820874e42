"""Tiles, masks and tensors, as a kernel's Python sees them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tileweave.lang.ops import _advice, _conversions, _elementwise, _products, _reshaping
from tileweave.lang.ops._dtypes import DType, as_dtype, boolean, f32
from tileweave.lang.ops._scalars import is_number
from tileweave.lang.ops._tiles import Matrix
from tileweave.lang.ops._trace import Symbolic
from tileweave.lang.ops._windows import Window


def bare(given: Any, loads: bool = True) -> Any:
    """With matrices in the place of tiles, and if it `loads`, of windows."""
    if type(given) in (list, tuple):
        return type(given)(bare(each, loads) for each in given)
    return given._tile() if isinstance(given, Operand if loads else Tile) else given


def dressed(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(dressed, result))
    if not isinstance(result, Matrix):
        return result
    return Mask(result) if result.dtype is boolean else Tile(result)


def truth(condition: Any) -> Any:
    """A mask that has only one element counts as that."""
    is_single = isinstance(condition, Mask) and condition._matrix.room == (1, 1)
    return condition.item() if is_single else condition


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function of matrices, on tiles and windows."""
    return dressed(function(*bare(arguments)))


def _operator(
    function: Callable[..., Any], name: str = "", reflected: bool = False
) -> Callable[[Operand, Any], Tile]:
    def method(self: Operand, other: Any) -> Any:
        if not is_number(other) and not isinstance(other, Operand):
            return NotImplemented
        return call(
            function, *[name] * bool(name), *((other, self) if reflected else (self, other))
        )

    return method


_binary = functools.partial(_operator, _elementwise.binary)


def _comparison(name: str) -> Callable[[Operand, Any], Mask]:
    return lambda self, other: call(_elementwise.compare, name, self, other)


def _reduction(name: str) -> Callable[..., Tile]:
    def method(self: Operand, axis: int | None = None, keepdims: bool = True) -> Any:
        if not keepdims:
            raise ValueError("a tile always has two axes, so keepdims cannot be false")
        function = _reshaping.arg_reduce if "arg" in name else _reshaping.reduce
        return call(function, name.removeprefix("arg"), self, axis)

    return method


def _rounding(name: str) -> Callable[[Operand], Tile]:
    return lambda self: call(_elementwise.function, name, self)


class Operand(Symbolic):
    """What can stand in an expression of tiles."""

    dtype: DType

    def _tile(self) -> Matrix:
        raise NotImplementedError

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", True)
    __pow__, __rpow__ = _operator(_elementwise.power), _operator(_elementwise.power, "", True)
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]
    __round__, __floor__, __ceil__ = map(_rounding, ("roundeven", "floor", "ceil"))
    sum, prod = _reduction("sum"), _reduction("prod")
    max, min = _reduction("max"), _reduction("min")
    argmax, argmin = _reduction("argmax"), _reduction("argmin")

    __rfloordiv__ = __rmod__ = _advice.refusal("a tile cannot be a divisor of // or %; use /")
    __index__ = _advice.refusal(
        "a tile is no number; use the language's functions on it, or item() for its one element"
    )

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"a tile has no {name}; {_advice.for_name(name)}")

    def __len__(self) -> int:
        raise TypeError("len() of a tile works only in a kernel or a helper; use .shape")

    def __invert__(self) -> Any:
        return call(_elementwise.binary, "not", self, -1)

    def __pos__(self) -> Any:
        return dressed(self._tile())

    def __divmod__(self, other: Any) -> Any:
        return call(_elementwise.divide, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return divmod(self, other)[0]

    def __mod__(self, other: Any) -> Any:
        return divmod(self, other)[1]

    def __neg__(self) -> Tile:
        return self * -1

    def __abs__(self) -> Any:
        if _elementwise.is_integer(self):
            return call(_elementwise.binary, "max", self, -self)
        return call(_elementwise.function, "absf", self)

    def __matmul__(self, other: Any) -> Tile:
        return matmul(self, other)

    def mean(self, axis: int | None = None, keepdims: bool = True) -> Tile:
        tile = self._tile()
        rows, cols = tile.shape
        count = rows * cols if axis is None else tile.shape[_reshaping.axis_of(tile, axis)]
        return self.astype(f32).sum(axis, keepdims) / count

    def any(self, axis: int | None = None) -> Mask:
        return self.astype(boolean).max(axis) > 0

    def all(self, axis: int | None = None) -> Mask:
        return self.astype(boolean).min(axis) > 0

    def cumsum(self, axis: int | None = None) -> Any:
        return call(_reshaping.cumsum, self, axis)

    def astype(self, dtype: Any) -> Tile:
        """Floats round to nearest even. To integers they truncate, and numbers saturate, but the
        results of bit operations keep their low bits."""
        tile: Tile = call(_conversions.converted, self, as_dtype(dtype))
        return tile

    def item(self) -> Any:
        """The one element of a tile."""
        return _reshaping.item(self._tile())


class Tile(Operand):
    """A matrix on the chip, whose value never changes."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self.dtype = matrix, matrix.dtype
        self.shape: tuple[Any, Any] = matrix.shape

    def _describe(self) -> str:
        return repr(self._matrix)

    def _tile(self) -> Matrix:
        return self._matrix

    def __getitem__(self, key: Any) -> Any:
        return call(_reshaping.sliced, self, key)

    @property
    def T(self) -> Any:  # noqa: N802
        return call(_reshaping.transpose, self)

    def view(self, dtype: Any) -> Any:
        """The same bits as another type of the same size."""
        return call(_conversions.reinterpret, self, as_dtype(dtype))

    def reshape(self, *shape: Any) -> Any:
        """To one or two extents, of which one may be -1."""
        is_packed = len(shape) == 1 and isinstance(shape[0], tuple | list)
        return call(_reshaping.reshape, self, shape[0] if is_packed else shape)


class Mask(Tile):
    """A tile of truth values, as a comparison gives."""


class Tensor(Window, Operand):
    """An array in global memory, or a window of one. In an expression it is loaded."""

    def _picking(self, key: Any) -> tuple[Tensor, Matrix | None]:
        parts = key if isinstance(key, tuple) else (key,)
        if parts and isinstance(parts[0], Operand):
            return self._window((slice(None), *parts[1:])), parts[0]._tile()
        return self._window(key), None

    def __getitem__(self, key: Any) -> Any:
        """A window; a number if all indices are integers; with a tile of indices, those entries."""
        window, indices = self._picking(key)
        if indices is not None:
            return dressed(window._gather(indices))
        return window if window.shape else window._get()

    def __setitem__(self, key: Any, value: Any) -> None:
        window, indices = self._picking(key)
        window._store(bare(value, loads=False), indices)

    def item(self) -> Any:
        return self._get()


def matmul(left: Operand, right: Any, scales: tuple[Operand, Operand] | None = None) -> Tile:
    """`left @ right`, summed in f32, or in i32 for i8.

    MX `scales` have the shapes [M, K/32] and [K/32, N]. FP4 values are paired along K.
    """
    return Tile(_products.matmul(*bare((left, right, scales), loads=False)))
