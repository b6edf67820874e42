"""Weights that are held in a format: cut from a whole one, and joined again, without rounding."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tileweave.torch._arguments import FORMATS
from tileweave.torch._formats import TRAITS
from tileweave.torch._quantized import Quantized, int8_quantize
from tileweave.torch.tensors._shard import Shard, shard
from tileweave.torch.tensors._sharded import GATHERS, Form, ShardedTensor
from tileweave.torch.tensors._store import Store, are_same, frozen
from tileweave.torch.tensors._stored import StoredTensor, read_codes

# Whole tensors that were dequantized for a state dict, and their codes. Rounding the values again
# would not give those back.
_CODES_OF = WeakIdKeyDictionary()
# Its one scale follows from a whole row, even if ranks hold parts of that.
_ROUNDED_BY_ROWS = "int8"


def format_of(source: Any) -> str:
    return source._storage if isinstance(source, Quantized) else FORMATS[source.dtype]


def freeze(whole: Tensor, own: Shard, format: str, transposed: bool) -> ShardedTensor:
    """Its values do not depend on the number of ranks, given that `own` cuts no block."""
    source = getattr(whole, "_source", None)
    store = _cut(whole.detach() if source is None else source, own, format, transposed)
    return ShardedTensor(store, Form(own, tuple(whole.shape), whole.dtype))


def reload(weight: ShardedTensor, values: Tensor) -> None:
    """Gives a frozen weight new values, which are rounded to its format."""
    store, own = weight._store, weight._form.shard
    assert store.packing is not None
    format, _, transposed, _ = store.packing
    if isinstance(values, ShardedTensor):
        if values._shard is own and values._store.packing == store.packing:
            store.held = values._store.held
            return
        values = values._detached().full_tensor()
    whole = as_stored(values.detach() if values.requires_grad else values, format)
    # Rounding values again would change them. But ranks that share a scale must all do it.
    may_keep = isinstance(whole, Tensor) and format != _ROUNDED_BY_ROWS
    if not (may_keep and are_same(own.cut(values, own.dim).float(), store.values(torch.float32))):
        store.held = _cut(whole, own, format, transposed).held


def _cut(whole: Tensor | Quantized, own: Shard, format: str, transposed: bool) -> Store:
    if isinstance(whole, Quantized) and (
        whole._storage != format or whole._transposed == transposed
    ):
        whole = read_codes(whole, {}).dequantize()
    dim = _stored_dim(own.dim, len(whole.shape), transposed)
    cuts_rows = dim == len(whole.shape) - 1
    if isinstance(whole, Tensor) and cuts_rows and format == _ROUNDED_BY_ROWS:
        whole = int8_quantize(_read(whole)) if transposed else int8_quantize(_read(whole).mT).t()
    if isinstance(whole, Tensor):
        return frozen(_read(own.cut(whole, own.dim)), format, transposed)
    codes = whole._columns(*own.runs) if cuts_rows else whole._along(dim, lambda x: own.cut(x, dim))
    return frozen(read_codes(codes, {}), format, transposed)


def _read(x: Tensor) -> Tensor:
    return x.read() if isinstance(x, StoredTensor) else x


def _stored_dim(dim: int, dims: int, transposed: bool) -> int:
    """Of the codes, which are always [...,N,K]."""
    return dim if transposed or dim < dims - 2 else 2 * dims - 3 - dim


def gather_codes(x: Any) -> Quantized | None:
    """Those of the whole, if it is a quantized sharded tensor. Then it is collective."""
    if not isinstance(x, ShardedTensor) or (own := x._shard) is None:
        return None
    if (codes := x._store.codes()) is None or own.place.size == 1:
        return codes
    dim = _stored_dim(own.dim, x.dim(), not codes._transposed)
    if dim == x.dim() - 1:
        return _join_columns(codes, own)
    order = codes.order
    if dim < x.dim() - 2:  # Other ranks' experts may have an order although these have none.
        plain = torch.arange(codes._depth, dtype=torch.int32)
        orders = own.join(plain.expand(own.count, -1) if order is None else order, dim, GATHERS)
        order = None if bool((orders == plain).all()) else orders
    whole = codes._like(_join(own, codes.data, dim), _join(own, codes.scales, dim), codes._depth)
    if order is not None:
        whole.order = order
    return whole


def _join(own: Shard, part: Tensor, dim: int) -> Tensor:
    shape = [own.total if each == dim % part.dim() else n for each, n in enumerate(part.shape)]
    return own.join(part, dim, GATHERS).contiguous() if all(shape) else part.new_empty(shape)


def _join_columns(codes: Quantized, own: Shard) -> Quantized:
    traits = TRAITS[codes._storage]

    def joined(part: Tensor, count: Any) -> Tensor:
        parts = tuple((range(count(run.start), count(run.stop)),) for (run,) in own.parts)
        return _join(shard(own.dim, count(own.total), parts, own.place), part, -1)

    if traits.block:
        scales = joined(codes.scales, traits.scale_count)
    else:  # All ranks that have columns have the same.
        each = shard(
            0, own.place.size, tuple((range(r, r + 1),) for r in range(own.place.size)), own.place
        )
        first = next(rank for rank, (run,) in enumerate(own.parts) if run)
        scales = _join(each, codes.scales.unsqueeze(0), 0)[first].clone()
    return codes._like(joined(codes.data, traits.code_bytes), scales, own.total)


def values_of(codes: Quantized, dtype: torch.dtype) -> Tensor:
    values = codes.dequantize(dtype).contiguous()
    _CODES_OF[values] = codes
    return values


def as_stored(values: Tensor, format: str | None) -> Tensor | Quantized:
    """In that format, if that is known to change no value."""
    if (codes := _CODES_OF.get(values)) is not None:
        is_current = codes._storage == format and are_same(values, codes.dequantize(values.dtype))
        return codes if is_current else values
    dtype = next((dtype for dtype, name in FORMATS.items() if name == format), values.dtype)
    narrow = values.to(dtype)
    return narrow if narrow is values or are_same(narrow.to(values.dtype), values) else values
