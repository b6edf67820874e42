"""Weights that are held in a format: cut from a whole one, and joined again, without rounding."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tileweave.torch._arguments import DTYPES, FORMATS
from tileweave.torch._formats import TRAITS
from tileweave.torch._quantized import Quantized, int8_quantize, stored_dim
from tileweave.torch.tensors._shard import Shard, divided, shard
from tileweave.torch.tensors._sharded import GATHERS, Form, ShardedTensor
from tileweave.torch.tensors._store import Store, are_same, frozen
from tileweave.torch.tensors._stored import StoredTensor, read_codes, standing_for

# Whole tensors that were dequantized for a state dict, and their codes. Rounding the values again
# would not give those back.
_CODES_OF = WeakIdKeyDictionary()


def format_of(source: Any) -> str:
    return source._storage if isinstance(source, Quantized) else FORMATS[source.dtype]


def freeze(whole: Tensor, own: Shard, format: str, transposed: bool) -> ShardedTensor:
    """Its values do not depend on the number of ranks, given that `own` cuts no block."""
    source = getattr(whole, "_source", None)
    store = _cut(whole.detach() if source is None else source, own, format, transposed)
    return ShardedTensor(store, Form(own, tuple(whole.shape), whole.dtype))


def reload(weight: ShardedTensor, values: Tensor) -> bool:
    """Gives a frozen weight new values, unless they cannot be rounded to its format. Collective."""
    store, own = weight._store, weight._form.shard
    assert store.packing is not None
    format, _, transposed, _ = store.packing
    if isinstance(values, ShardedTensor):
        if values._shard is own and values._store.packing == store.packing:
            store.held = values._store.held
            return True
        values = values._detached().full_tensor()
    whole = as_stored(values.detach() if values.requires_grad else values, format)
    # Rounding the present values again could change them.
    if isinstance(whole, Tensor):
        is_same = are_same(own.cut(values, own.dim).float(), store.values(torch.float32))
        if _of_each_rank(torch.tensor(is_same, dtype=torch.uint8), own).all():
            return True
        if not TRAITS[format].is_made:
            return False
    store.held = _cut(whole, own, format, transposed).held
    return True


def _of_each_rank(x: Tensor, own: Shard) -> Tensor:
    return _join(divided(0, own.place.size, own.place), x.unsqueeze(0), 0)


def _cut(whole: Tensor | Quantized, own: Shard, format: str, transposed: bool) -> Store:
    if isinstance(whole, Quantized) and (
        whole._storage != format or whole._transposed == transposed
    ):
        whole = standing_for(whole)
    dim = stored_dim(own.dim, len(whole.shape), not transposed)
    cuts_rows = dim == len(whole.shape) - 1
    if isinstance(whole, Tensor) and cuts_rows and TRAITS[format].is_typed:
        # Its one scale follows from a whole row.
        whole = int8_quantize(_read(whole)) if transposed else int8_quantize(_read(whole).mT).t()
    if isinstance(whole, Tensor):
        return frozen(_read(own.cut(whole, own.dim)), format, transposed)
    codes = whole._columns(*own.runs) if cuts_rows else whole._along(dim, lambda x: own.cut(x, dim))
    return frozen(read_codes(codes, {}), format, transposed)


def _read(x: Tensor) -> Tensor:
    return x.read() if isinstance(x, StoredTensor) else x


def gather_codes(x: Any) -> Quantized | None:
    """Those of the whole, if it is a quantized sharded tensor. Then it is collective."""
    if not isinstance(x, ShardedTensor) or (own := x._shard) is None:
        return None
    if (codes := x._store.codes()) is None or own.place.size == 1:
        return codes
    dim = stored_dim(own.dim, x.dim(), codes._transposed)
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
        first = next(rank for rank, (run,) in enumerate(own.parts) if run)
        scales = _of_each_rank(codes.scales, own)[first].clone()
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
    narrow = values.to(DTYPES.get(format or "", values.dtype))
    return narrow if narrow is values or are_same(narrow.to(values.dtype), values) else values
