"""What each of PyTorch's operators does to a sharded tensor.

`_on_whole` is right for all of them. The other rules spare its communication and its memory.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from tileweave.torch._adapter import ops
from tileweave.torch._groups import noted
from tileweave.torch.tensors._sharded import GATHERS, ShardedTensor, from_local

aten = torch.ops.aten
Rule = Callable[[Any, Any, dict[str, Any]], Any]

_ELEMENTWISE = {"copy_", "fill_", "zero_", "clone", "_to_copy", "masked_fill", "masked_fill_"}
_ELEMENTWISE |= {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full")}
_FACTORIES = {f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")}
_FUSED = {f"_fused_{name}_" for name in ("adam", "adamw", "adagrad", "sgd")}
_NORM_DEFAULTS: list[Any] = [None, 2, None, False]
_DRAWS = {"normal_", "uniform_"}


@functools.cache
def rule_for(op: Any) -> Rule:
    name = op.overloadpacket.__name__
    if op.namespace == "aten" and name in _RULES:
        return _RULES[name]
    if op._can_decompose():  # Under inference_mode, PyTorch has not done that yet.
        return lambda op, args, kwargs: op.decompose(*args, **kwargs)
    if op.namespace == "tileweave" and not name.startswith("_"):
        return _refuse
    if op.is_view:
        return _view
    if name.startswith("_foreach_") or name in _FUSED:
        return _each
    return _on_shards if _is_elementwise(op) else _on_whole


@functools.cache
def _is_elementwise(op: Any) -> bool:
    name = op.overloadpacket.__name__
    if name.startswith("_foreach_"):
        single = getattr(aten, name.removeprefix("_foreach_"), None)
        overloads = [] if single is None else [getattr(single, n) for n in single.overloads()]
        return name != "_foreach_max" and any(map(_is_elementwise, overloads))
    drawn = torch.Tag.nondeterministic_seeded in op.tags
    return name in _ELEMENTWISE | _FUSED or (torch.Tag.pointwise in op.tags and not drawn)


@functools.cache
def _written_arguments(op: Any) -> list[tuple[int, str]]:
    # The collectives' schemas do not say what they write.
    return [
        (index, each.name)
        for index, each in enumerate(op._schema.arguments)
        if op.namespace == "c10d" or (each.alias_info is not None and each.alias_info.is_write)
    ]


def _tensors(values: Any) -> list[Tensor]:
    flat = (x for each in values for x in (each if isinstance(each, list | tuple) else [each]))
    return [x for x in flat if isinstance(x, Tensor)]


def _written(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    places = _written_arguments(op)
    return _tensors(args[at] if at < len(args) else kwargs.get(name) for at, name in places)


def _call(op: Any, args: Any, kwargs: dict[str, Any], given: dict[int, Tensor]) -> Any:
    """Calls `op` with stand-ins for tensors, which are `given` by their ids."""

    def put(x: Any) -> Any:
        return [put(each) for each in x] if isinstance(x, list | tuple) else given.get(id(x), x)

    return op(*put(args), **{name: put(value) for name, value in kwargs.items()})


def _on_whole(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if torch.Tag.inplace_view in op.tags and isinstance(args[0], ShardedTensor):
        raise RuntimeError(f"{op} would change the shape of a sharded tensor; use full_tensor()")
    sharded = [x for x in tree_leaves((args, kwargs)) if isinstance(x, ShardedTensor)]
    wholes: dict[Any, Tensor] = {}  # Views of one tensor stay that.
    for x in sharded:
        if x._store not in wholes:
            drawn = op.overloadpacket.__name__ in _DRAWS and x._shard is not None
            wholes[x._store] = x._values().new_empty(x.shape) if drawn else x._gather()
    given = {id(x): x._form.view(wholes[x._store]) for x in sharded}
    result = _call(op, args, kwargs, given)
    if op.namespace == "c10d":
        dist.Work.unbox(tree_leaves(result)[-1]).wait()
    for x in tree_leaves(_written(op, args, kwargs)):
        if isinstance(x, ShardedTensor):
            own, values = x._form.shard, x._values()
            x._store.written(values.copy_(own.cut(wholes[x._store], own.dim)))
    originals = {id(given[id(x)]): x for x in sharded}
    return tree_map(lambda out: originals.get(id(out), out), result)


def _refuse(op: Any, _args: Any, _kwargs: Any) -> Any:
    """These take a rank's own operands, so the whole would be counted once for each rank."""
    raise RuntimeError(f"{op} was given a ShardedTensor; pass its to_local()")


def _on_shards(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors, written = _tensors([*args, *kwargs.values()]), _written(op, args, kwargs)
    first = next(x for x in tensors if type(x) is ShardedTensor)
    own, shape = first._shard, first._form.shape
    # An optimizer's step count is written too.
    if own is None or any(type(x) is not ShardedTensor and x.dim() for x in written):
        return _on_whole(op, args, kwargs)
    given, dim = {}, own.dim - len(shape)
    for x in tensors:
        if type(x) is ShardedTensor:
            if x._shard is not own or x._form.shape != shape:
                return _on_whole(op, args, kwargs)
            given[id(x)] = x._values()
        elif x.dim():
            if x.layout != torch.strided or torch.broadcast_shapes(x.shape, shape) != shape:
                return _on_whole(op, args, kwargs)
            if x.dim() >= -dim and x.shape[dim] == own.total:
                given[id(x)] = own.cut(x, dim).contiguous()
    result = _call(op, args, kwargs, given)
    for x in written:
        if type(x) is ShardedTensor:
            x._store.written(given[id(x)])
    if result is None or written:
        return None if result is None else written[0] if len(written) == 1 else tuple(written)
    if isinstance(result, Tensor):
        return from_local(result, own)
    return type(result)(from_local(each, own) for each in result)


def _each(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """An operator on lists, one index at a time."""
    results = []
    for index in range(len(args[0])):
        one = [x[index : index + 1] if isinstance(x, list | tuple) else x for x in args]
        if not any(isinstance(x, ShardedTensor) for x in _tensors(one)):
            results.append(op(*one, **kwargs))
        elif op.overloadpacket is aten._foreach_norm:
            results.append([torch.linalg.vector_norm(one[0][0], *one[1:2], **kwargs)])
        else:
            results.append((_on_shards if _is_elementwise(op) else _on_whole)(op, one, kwargs))
    return None if results[0] is None else [x for each in results for x in each]


def _view(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """It is put off until the view is used, so that a write through it reaches the shards."""
    x: ShardedTensor = args[0]
    rest = args[1:]

    def viewed(index: int | None) -> Tensor:
        def step(whole: Tensor) -> Any:
            result = op(whole, *rest, **kwargs)
            return result if index is None else result[index]

        return x._alias(x._form._replace(views=(*x._form.views, step)))

    like = op(x._form.meta(), *rest, **kwargs)
    if not isinstance(like, Tensor):
        return [viewed(index) for index in range(len(like))]
    facts = [(y.shape, y.stride(), y.storage_offset(), y.dtype) for y in (x, like)]
    is_same = facts[0] == facts[1] and not (like.is_neg() or like.is_conj())
    return x._alias(x._form) if is_same else viewed(None)


def _new(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A tensor of the same shape is a gradient or an optimizer's state, and so is sharded alike."""
    x, shape, *rest = args
    like = x._store.held.new_empty(0, dtype=x.dtype)
    is_strided = op.overloadpacket is aten.new_empty_strided
    if x._shard is None or shape != list(x.shape) or (is_strided and rest != [list(x.stride())]):
        return op(like, shape, *rest, **kwargs)
    local = [x._shard.count if dim == x._shard.dim else n for dim, n in enumerate(shape)]
    made = like.new_empty(local, **kwargs) if is_strided else op(like, local, *rest, **kwargs)
    return from_local(made, x._shard)


def _norm(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The norm of the shards' norms."""
    x, order, dims, keeps = list(args) + _NORM_DEFAULTS[len(args) :]
    own = getattr(x, "_shard", None)
    if own is None or dims is not None or keeps or not order > 0 or "out" in kwargs:
        return _on_whole(op, args, kwargs)
    values, dtype = x._values(), kwargs.get("dtype") or x.dtype
    wide = torch.promote_types(dtype, torch.float32)
    counts = own.is_owner and math.prod(values.shape) > 0
    part = op(values, order, dtype=wide) if counts else values.new_zeros((), dtype=wide)
    group, rank, size = own.place
    parts = ops._join_shards(part.reshape(1), size, noted(group, GATHERS), rank, size, 0)
    return op(parts, order).to(dtype)


_RULES: dict[str, Rule] = {
    "detach": lambda _op, args, _: args[0]._alias(args[0]._form),
    "detach_": lambda _op, args, _: args[0],
    "is_same_size": lambda _op, args, _: args[0].shape == args[1].shape,
    "linalg_vector_norm": _norm,
    **dict.fromkeys(_FACTORIES, _new),
}


ShardedTensor._rule_for = rule_for
