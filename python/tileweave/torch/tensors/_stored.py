"""A tensor that is still in its files, of which a rank reads just what it keeps.

Transformers renames, stacks and converts these as it would real ones. That only builds a recipe.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tileweave.torch._quantized import Quantized, stored_dim

aten = torch.ops.aten
Box = tuple[range, ...]
# It gets the files that are open, by their paths.
Reader = Callable[[Box, dict[str, Any]], Tensor]
_KEEPING = (aten.detach, aten.alias, aten.clone, aten._to_copy)
_MOVING = (aten.slice, aten.index_select, aten.cat, aten.stack)


class StoredTensor(Tensor):
    _reader: Reader
    # The same values as the file has them, if that is narrower: as 16-bit floats, or as codes and
    # scales. Those are stored tensors too. Only operators that move whole rows keep it.
    _source: "Quantized | StoredTensor | None" = None

    __torch_function__ = cast(Any, torch._C._disabled_torch_function_impl)

    def __new__(cls, like: Tensor, reader: Reader) -> "StoredTensor":
        self: StoredTensor = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=like.dtype, device=torch.device("cpu")
        )
        self._reader = reader
        return self

    def __init__(self, like: Tensor, reader: Reader) -> None:
        pass

    def read(self) -> Tensor:
        return torch.empty(self.shape, dtype=self.dtype, device="cpu").copy_(self)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op._can_decompose():
            return op.decompose(*args, **kwargs)
        if op._schema.is_mutable and isinstance(args[0], StoredTensor):
            raise RuntimeError(f"loading changes a weight in place, by {op}")
        if op.overloadpacket in (aten.split, aten.split_with_sizes):
            return _split(*args, **kwargs)
        results = op._schema.returns
        if op._schema.is_mutable or len(results) != 1 or "Tensor" not in str(results[0].type):
            return _run(op, args, kwargs, {})
        metas = tree_map_only(Tensor, _meta, args)
        like = op(*metas, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
        if isinstance(like, Tensor):
            result = StoredTensor(like, _reader_of(op, args, kwargs, like))
            result._source = _source_of(op, args, like)
            return result

        def reader(index: int) -> Reader:
            return lambda box, files: cut_box(_run(op, args, kwargs, files)[index], box)

        return [StoredTensor(each, reader(index)) for index, each in enumerate(like)]


def standing_for(source: Quantized | StoredTensor) -> StoredTensor:
    """The FP32 values of a source."""

    def read(box: Box, files: dict[str, Any]) -> Tensor:
        if isinstance(source, Tensor):
            return _read(source, box, files).float()
        rows = [box[stored_dim(dim, len(box), source._transposed)] for dim in range(len(box) - 1)]
        codes = source
        for dim, run in enumerate(rows):
            codes = codes._along(dim, functools.partial(_narrowed, dim, run))
        depth = len(box) - 1 - source._transposed
        return _narrowed(depth, box[depth], read_codes(codes, files).dequantize())

    result = StoredTensor(torch.empty(source.shape, device="meta"), read)
    result._source = source
    return result


def read_whole(x: Tensor, files: dict[str, Any]) -> Tensor:
    """It may be a view of a file."""
    values = _read(x, tuple(map(range, x.shape)), files)
    return values.contiguous() if x.is_contiguous() else values


def read_codes(codes: Quantized, files: dict[str, Any]) -> Quantized:
    return codes._like(read_whole(codes.data, files), read_whole(codes.scales, files), codes._depth)


def _split(x: Tensor, sizes: int | list[int], dim: int = 0) -> list[Tensor]:
    lengths = [each.shape[dim] for each in _meta(x).split(sizes, dim)]
    return [x.narrow(dim, sum(lengths[:index]), length) for index, length in enumerate(lengths)]


def _meta(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def cut_box(whole: Tensor, box: Box) -> Tensor:
    return whole[tuple(slice(run.start, run.stop) for run in box)]


def _narrowed(dim: int, run: range, x: Tensor) -> Tensor:
    return x.narrow(dim, run.start, len(run))


def _read(x: Tensor, box: Box, files: dict[str, Any]) -> Tensor:
    if not all(box):
        return torch.empty([len(run) for run in box], dtype=x.dtype)
    return x._reader(box, files) if isinstance(x, StoredTensor) else cut_box(x, box)


def _run(op: Any, args: Any, kwargs: dict[str, Any], files: dict[str, Any]) -> Any:
    return op(*tree_map_only(StoredTensor, lambda x: read_whole(x, files), args), **kwargs)


def _with(box: Box, dim: int, *runs: range) -> Box:
    return (*box[:dim], *runs, *box[dim + 1 :])


def _reader_of(op: Any, args: Any, kwargs: dict[str, Any], like: Tensor) -> Reader:
    """Where a box of the result comes from boxes of the operands, only those are read."""
    x, kind = args[0], op.overloadpacket
    if kind in _KEEPING:
        # Not `x` itself, which as a parameter will become something else.
        source, dtype = x._reader, like.dtype
        return lambda box, files: source(box, files).to(dtype)
    if op is aten.squeeze.dim and args[1] == 0 and x.shape[0] == 1:
        return lambda box, files: _read(x, (range(1), *box), files)[0]
    if kind not in _MOVING:
        return lambda box, files: cut_box(_run(op, args, kwargs, files), box)
    dim = (args[1] if len(args) > 1 else 0) % like.dim()

    def read(box: Box, files: dict[str, Any]) -> Tensor:
        run = box[dim]
        if kind is aten.stack:
            return torch.stack([_read(x[i], _with(box, dim), files) for i in run], dim)
        if kind is aten.slice:
            own = range(x.shape[dim])[slice(*(*args[2:], None, None)[:3])][run.start : run.stop]
            span = _read(x, _with(box, dim, range(own[0], own[-1] + 1)), files)
            return cast(Tensor, op(span, dim, None, None, own.step))
        if kind is aten.index_select:
            index = read_whole(args[2], files)[run.start : run.stop]
            span = _read(x, _with(box, dim, range(int(index.min()), int(index.max()) + 1)), files)
            return span.index_select(dim, index - index.min())
        pieces, first = [], 0
        for each in x:
            own = range(each.shape[dim])[max(run.start - first, 0) : max(run.stop - first, 0)]
            pieces.append(_read(each, _with(box, dim, own), files))
            first += each.shape[dim]
        return torch.cat(pieces, dim)

    return read


def _source_of(op: Any, args: Any, like: Tensor) -> Any:
    kind, is_list = op.overloadpacket, isinstance(args[0], Sequence)
    sources: list[Any] = [getattr(x, "_source", None) for x in (args[0] if is_list else args[:1])]
    first, dims = sources[0], like.dim()
    if first is None or len(set(map(_layout_of, sources))) > 1 or not like.is_floating_point():
        return None
    if kind in _KEEPING or (kind is aten.slice and like.shape == args[0].shape):
        return first
    if kind not in (*_MOVING, aten.transpose):
        return None
    if isinstance(first, Tensor):
        return op(sources if is_list else first, *args[1:])
    if kind is aten.transpose:
        return first.t() if {dim % dims for dim in args[1:]} == {dims - 2, dims - 1} else None
    dim = (args[1] if len(args) > 1 else 0) % dims
    if kind is aten.stack:
        return _joined(torch.stack, sources, dim) if dim < dims - 2 else None
    dim = stored_dim(dim, dims, first._transposed)
    if dim == dims - 1:
        return None
    if kind is aten.cat:
        return _joined(torch.cat, sources, dim)
    return first._along(dim, lambda x: op(x, dim, *args[2:]))


def _layout_of(source: Any) -> Any:
    if isinstance(source, Quantized):
        return source._storage, source._transposed
    return getattr(source, "dtype", None)


def _joined(join: Callable[..., Tensor], parts: list[Quantized], dim: int) -> Quantized | None:
    first = parts[0]
    data = join([each.data for each in parts], dim)
    result = first._like(data, join([each.scales for each in parts], dim), first._depth)
    if any(each.order is not None for each in parts):
        plain = torch.arange(first._depth, dtype=torch.int32)
        orders = [
            plain.expand(*each.data.shape[:-2], -1) if each.order is None else each.order
            for each in parts
        ]
        if dim < data.dim() - 2:
            result.order = join(orders, dim)
        elif not all(torch.equal(order, orders[0]) for order in orders):
            return None  # A matrix has one order.
    return result
