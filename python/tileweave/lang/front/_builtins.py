"""Python's built-in functions, for arguments that are known only at run time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tileweave.lang.ops import _functions
from tileweave.lang.ops._grid import Range
from tileweave.lang.ops._scalars import Scalar, kind_of, lower, to_float, to_integer
from tileweave.lang.ops._values import Tile


def _number(given: Any) -> Scalar:
    if not isinstance(given, Scalar):
        raise TypeError(f"{given!r} is no number; use astype(), or item() for its one element")
    return given


def _extreme(name: str, function: Callable[[Any, Any], Any], given: Sequence[Any]) -> Any:
    if len(given) < 2:
        raise TypeError(f"{name}() takes two or more values; for a tile's, write x.{name}(axis)")
    return functools.reduce(function, given)


def _is_instance(x: Any, kinds: Any) -> bool:
    like = {"i1": bool, "index": int}.get(kind_of(x), float) if isinstance(x, Scalar) else type(x)
    return isinstance(x, kinds) or issubclass(like, kinds)


BUILTINS: dict[Any, Callable[..., Any]] = {
    range: Range.of,
    int: lambda x: to_integer(_number(x)),
    float: lambda x: to_float(_number(x)),
    bool: lambda x: Scalar(lower(_number(x), "i1")),
    len: lambda x: x.shape[-1 if isinstance(x, Tile) and x._tile().is_flat else 0],
    isinstance: _is_instance,
    min: lambda *given: _extreme("min", _functions.minimum, given),
    max: lambda *given: _extreme("max", _functions.maximum, given),
}
