"""What the recorder knows of operators. Above all, which of them keep tokens apart."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import adapter, ops
from tileweave.torch.replay._graph import Node, Products, View

aten: Any = torch.ops.aten

_LAYOUT = {"_unsafe_view", "_pack_weight", "_unpack_weight"}
# These views are replayed as copies.
RETYPING = {"view_as_complex", "view_as_real"}
_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {
    form.format(x) for x in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")
}
# Pointwise without the tag, or looking up each element in a table.
_ELEMENTWISE = {"_to_copy", "copy", "fill", "zero", "masked_fill", "embedding", "floor_divide"}
_ELEMENTWISE |= {"gelu", "softplus", "isin", "polar", "_gather_columns", "_sum_over_ranks"}
_ELEMENTWISE |= RETYPING
# Along the last axes of the first argument, as many as the second has entries.
_TRAILING = {"native_layer_norm", "_fused_rms_norm"}
# Along the axes that `dim` names, and no others.
_ALONG = {"sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all"}
_ALONG |= {"var", "std", "var_mean", "linalg_vector_norm", "logsumexp", "cumsum", "cumprod", "glu"}
_ALONG |= {"_softmax", "_safe_softmax", "_log_softmax", "topk", "sort", "cat", "flip", "roll"}
_ALONG |= {"gather", "scatter", "scatter_add", "index_select", "_join_shards"}
_PRODUCTS = {"_matmul", "matmul_allreduce", "_quantized_matmul"}
#: All ranks make these calls, whether or not they use the result.
COLLECTIVES = {"_check_tokens", "_sum_over_ranks", "_join_shards", "matmul_allreduce"}


@functools.cache
def name_of(op: Any) -> str:
    """That of an operator's plain form: "add" for aten::add_.Tensor."""
    name: str = op._schema.name.partition("::")[2]
    return name[:-1] if name.endswith("_") and not name.endswith("__") else name


@functools.cache
def is_composite(op: Any) -> bool:
    has: bool = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return has


@functools.cache
def needs_no_record(op: Any) -> bool:
    is_view = op.is_view and name_of(op) not in RETYPING
    return is_view or torch.Tag.inplace_view in op.tags or name_of(op) in _LAYOUT


@functools.cache
def cannot_run(op: Any) -> str:
    name, tags = name_of(op), op.tags
    if torch.Tag.data_dependent_output in tags:
        return "reads the values of a tensor in Python"
    if torch.Tag.dynamic_output_shape in tags and name != "index":
        return f"calls {name}, the shape of whose result depends on the data"
    is_known = op.namespace == "aten" or name in {*_PRODUCTS, *COLLECTIVES, "_gather_columns"}
    gives_list = any(isinstance(each.type, torch.ListType) for each in op._schema.returns)
    if not is_known or gives_list or torch.Tag.nondeterministic_seeded in tags:
        return f"calls {op._schema.name}"
    return ""


def changes_nothing(op: Any, given: list[Any]) -> bool:
    """A collective on one rank."""
    where = {"_sum_over_ranks": 1, "_join_shards": 2}.get(name_of(op))
    return where is not None and adapter.group_size(given[where]) == 1


def example(op: Any, given: list[Any], args: Any, kwargs: Any) -> Any:
    """A result of the right shape. It neither communicates nor reads a weight."""
    name, x = name_of(op), given[0] if given else None
    if name in _PRODUCTS:
        a, b, _, dtype, _ = _product(name, given)
        columns = b.shape[0 if b.dtype == torch.uint8 else 1]
        return _zeros([*a.shape[:-1], columns], dtype or a.dtype, a)
    if name in RETYPING:
        return op(*args, **kwargs).clone()
    if name not in COLLECTIVES or not isinstance(x, Tensor):
        return op(*args, **kwargs)
    sizes = list(x.shape)
    if name == "_join_shards":
        sizes[given[5]] = given[1]
    return None if name == "_check_tokens" else _zeros(sizes, x.dtype, x)


def _zeros(sizes: list[int], dtype: torch.dtype, source: Tensor) -> Tensor:
    """Or NaN, if the source has any. That is how a state is traced to a result."""
    return source.new_full(sizes, math.nan if source.isnan().any() else 0, dtype=dtype)


def _product(name: str, args: Any) -> tuple[Any, Any, Any, Any, Products]:
    """Its factors, its bias, the type of its result if that is given, and its kind."""
    activations = group = dtype = None
    if name == "_matmul":
        a, b, bias, dtype = args
    elif name == "matmul_allreduce":
        a, b, bias, group, _ = args
    else:
        which, a, scales, activations, _, b, bias, dtype, group = args[:9]
        if scales is not None or which not in ("matmul", "matmul_allreduce"):
            raise NotImplementedError(f"{which} of quantized tensors")
        group = None if which == "matmul" else group
    is_shared = group is not None and adapter.group_size(group) > 1
    return a, b, bias, dtype, Products(activations, group if is_shared else None)


def nodes_for(node: Node, result: Any) -> list[Node]:
    """What takes the place of a call. One that cannot be replayed has a problem."""
    name, args = name_of(node.op), node.args
    if name in _EMPTY:
        return []
    if name in _FILLED:
        value = result.flatten()[:1].tolist() or [0]
        written: Any = node.outs
        return [Node(aten.fill_.Scalar, (*written, *value), (), written)]
    # PyTorch's products give other bits for another number of rows.
    if name == "mm" and args[1].axis < 0:
        node = Node(ops._matmul.default, (*args[:2], None, None), node.outs)
    elif name == "addmm" and args[2].axis < 0 and len(args[0].sizes) == 1 and args[3:] == (1, 1):
        node = Node(ops._matmul.default, (*args[1:3], args[0], None), node.outs)
    if (name := name_of(node.op)) in _PRODUCTS:
        a, b, bias, _, kind = _product(name, node.args)
        if a.is_row and b.axis < 0 and (bias is None or bias.axis < 0):
            return [Node(kind, (a, b, bias), node.outs)]
    return [
        node if _keeps_tokens_apart(node) else node._replace(problem=f"may mix tokens in {name}")
    ]


def _keeps_tokens_apart(node: Node) -> bool:
    op, args, name = node.op, node.args, name_of(node.op)
    with_tokens = [view for view in node.reads() if view.axis >= 0]
    if name == "index" and any(x is not None and x.sizes and x.axis < 0 for x in args[1]):
        return False  # It may be a mask.
    if any((view.axis >= 0) != bool(with_tokens) for view in node.writes()):
        return False
    if not with_tokens or torch.Tag.pointwise in op.tags or name in ("stack", "_check_tokens"):
        return True
    if name == "constant_pad_nd":
        return _is_before_last(args[0], len(args[1]) // 2)
    if name == "repeat":
        return bool(args[1][args[0].axis - len(args[0].sizes)] == 1)
    if name in _ELEMENTWISE or name == "index":
        tables = {"embedding": 0, "index": 0, "_gather_columns": 0, "isin": 1}
        return name not in tables or getattr(args[tables[name]], "axis", -1) < 0
    if name in _TRAILING or name in _PRODUCTS:
        (x, *others), last = with_tokens, len(args[1]) if name in _TRAILING else 1
        return not others and x is next(node.reads()) and _is_before_last(x, last)
    if name == "bmm":
        left, right = (view.axis for view in node.reads())
        return left != 2 and right != 1 and (left == 0) == (right == 0)
    named = dict(zip((each.name for each in op._schema.arguments), args, strict=True))
    dims: Any = named.get("dim", named.get("dims"))
    dims = (dims,) if isinstance(dims, int) else dims
    if name not in _ALONG:
        return False
    return bool(dims) and all(x.axis != dim % len(x.sizes) for x in with_tokens for dim in dims)


def _is_before_last(view: View, axes: int) -> bool:
    return view.axis < len(view.sizes) - axes
