"""An Inductor pass that joins a matmul and the functional collective next to it.

It runs on the forward and the backward graph. There a linear layer is `mm` or `addmm` between
reshapes, and a collective along a dimension other than 0 has a `split` and a `cat` beside it.
"""

import hashlib
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from tileweave.torch._adapter import ops
from tileweave.torch._arguments import FORMATS
from tileweave.torch._shapes import ANY_RANK

_ATEN = torch.ops.aten
_FUNCTIONAL = torch.ops._c10d_functional
_RESHAPES = (_ATEN.reshape.default, _ATEN.view.default, _ATEN._unsafe_view.default)


class FusionPass(CustomGraphPass):
    def __call__(self, graph: Graph) -> None:
        for target, fuse in (
            (_FUNCTIONAL.all_gather_into_tensor.default, _fuse_all_gather),
            (_FUNCTIONAL.reduce_scatter_tensor.default, _fuse_reduce_scatter),
            (_FUNCTIONAL.all_reduce.default, _fuse_all_reduce),
        ):
            for collective in graph.find_nodes(op="call_function", target=target):
                wait = _only_user(collective)
                named = not collective.kwargs and isinstance(collective.args[-1], str)
                if named and wait is not None and wait.target == _FUNCTIONAL.wait_tensor.default:
                    with graph.inserting_before(collective):
                        fuse(collective, wait)
                    stable_topological_sort(graph)
        graph.eliminate_dead_code()

    def uuid(self) -> bytes:
        return hashlib.sha256(Path(__file__).read_bytes()).digest()


@dataclass
class _Linear:
    node: Node
    a: Node
    b: Node
    bias: Node | None


def _value(node: Any) -> Any:
    return node.meta["val"]


def _width(node: Any) -> Any:
    return _value(node).shape[-1]


def _only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _emit(graph: Graph, target: Any, *arguments: Any) -> Node:
    node = graph.call_function(target, arguments)
    values = map_arg(arguments, _value)
    mode: Any = torch._guards.detect_fake_mode(values)
    with mode:
        node.meta["val"] = target(*values)
    return node


def _emit_size(tensor: Node, dim: int) -> Any:
    size = _value(tensor).shape[dim]
    return size if isinstance(size, int) else _emit(tensor.graph, _ATEN.sym_size.int, tensor, dim)


def _erase(*nodes: Node) -> None:
    for node in nodes:
        node.graph.erase_node(node)


def _is_bias(node: Any, product: Node) -> bool:
    value = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(value, torch.Tensor) or value.dim() != 1:
        return False
    return value.dtype == _value(product).dtype and statically_known_true(
        _width(node) == _width(product)
    )


def _as_linear(node: Node) -> _Linear | None:
    if node.target not in (_ATEN.mm.default, _ATEN.addmm.default) or node.kwargs:
        return None
    value, arguments = _value(node), list[Any](node.args)
    if not value.is_cpu or value.dtype not in FORMATS or statically_known_true(value.numel() == 0):
        return None
    bias = arguments.pop(0) if len(arguments) == 3 else None
    a, b = arguments
    return _Linear(node, a, b, bias) if bias is None or _is_bias(bias, node) else None


def _chunks(cat: Any, count: int) -> tuple[Node, int, int, list[Node]] | None:
    """For cat(split(x)) in `count` equal parts: x, the two dimensions, and the nodes between."""
    if cat.target != _ATEN.cat.default or cat.kwargs:
        return None
    parts = cat.args[0]
    split = parts[0].args[0] if parts[0].target is operator.getitem else None
    if split is None or split.target != _ATEN.split.Tensor or split.kwargs:
        return None
    expected = [(operator.getitem, (split, index), 1) for index in range(count)]
    if [(part.target, part.args, len(part.users)) for part in parts] != expected:
        return None
    source, rank = split.args[0], _value(cat).dim()
    split_dim, cat_dim = (*split.args, 0)[2] % rank, (*cat.args, 0)[1] % rank
    even = _value(parts[0]).shape[split_dim] * count == _value(source).shape[split_dim]
    if len(split.users) != count or len(source.users) != 1 or not statically_known_true(even):
        return None
    return source, split_dim, cat_dim, [cat, *parts, split]


def _depends_on(node: Node | None, source: Node) -> bool:
    seen, pending = set(), [node]
    while pending:
        if (next_node := pending.pop()) is not None and next_node not in seen:
            seen.add(next_node)
            pending += next_node.all_input_nodes
    return source in seen


def _linear_reading(rows: Node, source: Node) -> _Linear | None:
    """A linear layer whose input is `rows`, reshaped, and whose weight does not need `source`."""
    for user in rows.users:
        linear = _linear_reading(user, source) if user.target in _RESHAPES else _as_linear(user)
        if linear is None or (linear.node is user and linear.a is not rows):
            continue
        independent = not _depends_on(linear.b, source) and not _depends_on(linear.bias, source)
        if independent and statically_known_true(_width(linear.a) == _width(source)):
            return linear
    return None


def _fuse_all_gather(collective: Any, wait: Node) -> None:
    shard, size, group = collective.args
    gathered, dim, between = wait, 0, []
    for cat in (cat for split in wait.users for part in split.users for cat in part.users):
        chunks = _chunks(cat, size)
        if chunks is not None and chunks[0] is wait and chunks[1] == 0:
            gathered, dim, between = cat, chunks[2], chunks[3]
    linear = _linear_reading(gathered, gathered) if dim < _value(shard).dim() - 1 else None
    if linear is None:
        return
    graph = wait.graph
    arguments = (shard, linear.b, linear.bias, group, ANY_RANK, size, dim)
    readers = [linear.a]
    while readers[-1] is not gathered:
        readers.append(readers[-1].all_input_nodes[0])
    if all(len(reader.users) == 1 for reader in readers):
        product = _emit(graph, ops.allgather_matmul.default, *arguments)
        unused = readers[:-1]
    else:
        both = _emit(graph, ops._allgather_and_matmul.default, *arguments)
        product = _emit(graph, operator.getitem, both, 0)
        gathered.replace_all_uses_with(_emit(graph, operator.getitem, both, 1))
        unused = []
    rows = _emit(graph, _ATEN.reshape.default, product, [-1, _emit_size(linear.b, 1)])
    linear.node.replace_all_uses_with(rows)
    _erase(linear.node, *unused, *between, wait, collective)


def _linear_behind(result: Any) -> tuple[_Linear, list[Node]] | None:
    """The linear layer that only `result` needs, and the reshapes and bias addition after it."""
    chain: list[Node] = []
    bias = None
    while len(result.users) == 1:
        if (linear := _as_linear(result)) is not None:
            if bias is not None and (linear.bias is not None or not _is_bias(bias, result)):
                return None
            linear.bias = linear.bias or bias
            return linear, chain
        adds = result.target == _ATEN.add.Tensor and not result.kwargs and bias is None
        if adds and _is_bias(result.args[1], result) and _keeps_shape(result):
            bias = result.args[1]
        elif result.target not in _RESHAPES:
            return None
        chain.append(result)
        result = result.args[0]
    return None


def _keeps_shape(add: Any) -> bool:
    before = _value(add.args[0])
    return before.dtype == _value(add).dtype and statically_known_true(
        before.numel() == _value(add).numel()
    )


def _fuse_all_reduce(collective: Any, wait: Node) -> None:
    partial, reduction, group = collective.args
    found = _linear_behind(partial) if reduction == "sum" else None
    if found is None:
        return
    linear, chain = found
    total = _emit(wait.graph, ops._addmm_allreduce.default, linear.a, linear.b, linear.bias, group)
    if reshapes := [node for node in chain if node.target in _RESHAPES]:
        total = _emit(wait.graph, _ATEN.reshape.default, total, reshapes[0].args[1])
    wait.replace_all_uses_with(total)
    _erase(wait, collective, *chain, linear.node)


def _fuse_reduce_scatter(collective: Any, wait: Node) -> None:
    partial, reduction, size, group = collective.args
    dim, between = 0, list[Node]()
    chunks = _chunks(partial, size) if len(partial.users) == 1 else None
    if chunks is not None and chunks[2] == 0:
        partial, dim, _, between = chunks
    found = _linear_behind(partial) if reduction == "sum" else None
    if found is None or dim >= _value(partial).dim() - 1:
        return
    linear, chain = found
    if not statically_known_true(_width(partial) == _width(linear.node)):
        return
    graph, a = wait.graph, linear.a
    if reshapes := [node for node in chain if node.target in _RESHAPES]:
        leading = list[Any](reshapes[0].args)[1][:-1]
        a = _emit(graph, _ATEN.reshape.default, a, [*leading, _emit_size(a, 1)])
    arguments = (a, linear.b, linear.bias, group, ANY_RANK, size, dim)
    wait.replace_all_uses_with(_emit(graph, ops._addmm_reduce_scatter.default, *arguments))
    _erase(wait, collective, *between, *chain, linear.node)
