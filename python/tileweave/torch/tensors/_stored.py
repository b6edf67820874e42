"""A tensor that is still in its safetensors files, of which a rank reads just what it keeps.

Transformers renames, stacks and converts these as it would real ones. That only builds a recipe.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
Box = tuple[range, ...]
# It gets the files that are open, by their paths.
Reader = Callable[[Box, dict[str, Any]], Tensor]


class StoredTensor(Tensor):
    _reader: Reader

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
        results = op._schema.returns
        if op._schema.is_mutable or len(results) != 1 or "Tensor" not in str(results[0].type):
            return _run(op, args, kwargs, {})
        metas = tree_map_only(Tensor, _meta, args)
        like = op(*metas, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
        if isinstance(like, Tensor):
            return StoredTensor(like, _reader_of(op, args, kwargs, like))

        def reader(index: int) -> Reader:
            return lambda box, files: _cut(_run(op, args, kwargs, files)[index], box)

        return [StoredTensor(each, reader(index)) for index, each in enumerate(like)]


def _meta(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _cut(whole: Tensor, box: Box) -> Tensor:
    return whole[tuple(slice(run.start, run.stop) for run in box)]


def _read(x: Tensor, box: Box, files: dict[str, Any]) -> Tensor:
    if not all(box):
        return torch.empty([len(run) for run in box], dtype=x.dtype)
    return x._reader(box, files) if isinstance(x, StoredTensor) else _cut(x, box)


def _run(op: Any, args: Any, kwargs: dict[str, Any], files: dict[str, Any]) -> Any:
    def whole(x: StoredTensor) -> Tensor:
        values = _read(x, tuple(map(range, x.shape)), files)
        return values.contiguous() if x.is_contiguous() else values

    return op(*tree_map_only(StoredTensor, whole, args), **kwargs)


def _with(box: Box, dim: int, *runs: range) -> Box:
    return (*box[:dim], *runs, *box[dim + 1 :])


def _reader_of(op: Any, args: Any, kwargs: dict[str, Any], like: Tensor) -> Reader:
    """Where a box of the result comes from boxes of the operands, only those are read."""
    x, kind = args[0], op.overloadpacket
    if kind in (aten.detach, aten.alias, aten.clone, aten._to_copy):
        # Not `x` itself, which as a parameter will become something else.
        source, dtype = x._reader, like.dtype
        return lambda box, files: source(box, files).to(dtype)
    if kind not in (aten.slice, aten.cat, aten.stack):
        return lambda box, files: _cut(_run(op, args, kwargs, files), box)
    dim = (args[1] if len(args) > 1 else 0) % like.dim()

    def read(box: Box, files: dict[str, Any]) -> Tensor:
        run = box[dim]
        if kind is aten.stack:
            return torch.stack([_read(x[i], _with(box, dim), files) for i in run], dim)
        if kind is aten.slice:
            own = range(x.shape[dim])[slice(*(*args[2:], None, None)[:3])][run.start : run.stop]
            span = _read(x, _with(box, dim, range(own[0], own[-1] + 1)), files)
            return cast(Tensor, op(span, dim, None, None, own.step))
        pieces, first = [], 0
        for each in x:
            own = range(each.shape[dim])[max(run.start - first, 0) : max(run.stop - first, 0)]
            pieces.append(_read(each, _with(box, dim, own), files))
            first += each.shape[dim]
        return torch.cat(pieces, dim)

    return read


def open_tensors(path: str) -> dict[str, StoredTensor]:
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import _getdtype

    def stored(name: str, part: Any) -> StoredTensor:
        def read(box: Box, files: dict[str, Any]) -> Tensor:
            # The file is mapped anew for each parameter, or all that was read would stay resident.
            if path not in files:
                files[path] = safe_open(path, "pt")
            return _cut(files[path].get_tensor(name), box)

        dtype = _getdtype(part.get_dtype())
        return StoredTensor(torch.empty(part.get_shape(), dtype=dtype, device="meta"), read)

    try:
        with safe_open(path, "pt") as file:
            return {name: stored(name, file.get_slice(name)) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise RuntimeError(f"{path} {_damage(Path(path)) or f'is damaged: {error}'}") from None


def _damage(path: Path) -> str | None:
    """Names the tensor at which a file is cut off, which the library's error does not."""
    size = path.stat().st_size
    with path.open("rb") as file:
        room = size - 8 - (length := int.from_bytes(file.read(8), "little"))
        try:
            header = json.loads(file.read(length)) if room >= 0 and length < 1 << 27 else {}
            ends = sorted(
                (v["data_offsets"][1], k) for k, v in header.items() if k != "__metadata__"
            )
            return next(f"is cut off within {name}" for end, name in ends if end > room)
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
            return None
