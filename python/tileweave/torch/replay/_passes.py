"""Rewrites of a graph that change no logit."""

from typing import Any

import torch

from tileweave.torch.replay._graph import (
    Attention,
    Call,
    Experts,
    Graph,
    Node,
    Products,
    Select,
    Store,
    View,
    renamed,
)
from tileweave.torch.replay._rules import COLLECTIVES, name_of


def _must_run(op: Any) -> bool:
    if isinstance(op, Products):
        return op.group is not None
    return isinstance(op, Store | Experts | Call) or (
        hasattr(op, "tags") and name_of(op) in COLLECTIVES
    )


def outline_of(op: Any) -> str:
    """What a node that all ranks must have is called. Others have no name."""
    if isinstance(op, Call):
        return f"{type(op.module).__name__} {op.resumes}"
    if isinstance(op, Store) or not _must_run(op):
        return ""
    return name_of(op) if hasattr(op, "tags") else type(op).__name__


def read_weights_narrow(graph: Graph) -> None:
    """A router may convert its weight in each step. Our products do that as they read it."""
    changed, sources = changed_buffers(graph), dict[int, View]()
    for at, node in enumerate(graph.nodes):
        if node.op is torch.ops.aten._to_copy.default:
            source, out = *node.reads(), *node.writes()
            is_exact = graph.dtype_of(source) in (torch.bfloat16, torch.float16)
            is_exact = is_exact and graph.dtype_of(out) == torch.float32
            is_plain = source.strides == out.strides and out.buffer not in changed
            if is_exact and is_plain and source.buffer in graph.constants:
                sources[out.buffer] = source
        elif isinstance(node.op, Products) and node.args[1].buffer in sources:
            a, b, bias = node.args
            source = sources[b.buffer]
            b = b._replace(buffer=source.buffer, offset=source.offset + b.offset)
            graph.nodes[at] = node._replace(args=(a, b, bias))


def drop_unused(graph: Graph) -> None:
    needed, kept = {view.buffer for view in graph.outputs}, []
    for node in reversed(graph.nodes):
        is_used = any(view.buffer in needed and view.elements for view in node.writes())
        if is_used or _must_run(node.op):
            if hasattr(node.op, "tags"):
                outs = tuple(x if x and x.buffer in needed else None for x in node.outs)
                node = node._replace(outs=outs)
            kept.append(node)
            needed.update(view.buffer for view in node.reads())
    graph.nodes = kept[::-1]


def changed_buffers(graph: Graph) -> set[int]:
    """Those that do not keep the values they were made with."""
    return {view.buffer for node in graph.nodes for view in node.written}


def _remembers(op: Any) -> bool:
    return isinstance(op, Attention | Store) or (isinstance(op, Call) and op.has_state)


def select_early(graph: Graph) -> None:
    """After the last attention, only the tokens whose logits are wanted matter."""
    cut = 1 + max(at for at, node in enumerate(graph.nodes) if _remembers(node.op))
    before, after = graph.nodes[:cut], graph.nodes[cut:]
    made = {view.buffer for node in before for view in node.writes()}
    made.update(view.buffer for view in graph.inputs)
    used = [view for node in after for view in (*node.reads(), *node.writes())]
    crossing = sorted({view.buffer for view in (*used, *graph.outputs)} & made)
    copies = {at: graph.add(graph.buffers[at]) for at in crossing if graph.buffers[at].per_token}
    for pair in copies.items():
        width = graph.buffers[pair[0]].width
        source, copy = (View(at, 0, (1, width), (width, 1), 0) for at in pair)
        before.append(Node(Select(), (source,), (copy,)))
    moved = (Node(x.op, *renamed((x.args, x.outs, x.written), copies)) for x in after)
    graph.nodes = [*before, *moved]
    graph.outputs = renamed(graph.outputs, copies)


def join_products(graph: Graph) -> None:
    """Moves each local product by constants up to the first one that has the same input."""
    changed, nodes = changed_buffers(graph), list[Node]()
    first: dict[tuple[Any, ...], int] = {}
    for node in graph.nodes:
        if isinstance(node.op, Products) and node.op.group is None:
            a, *others = node.reads()
            key = node.op, a.buffer, a.offset, a.sizes[-1], a.strides[-1]
            can_move = a.buffer not in changed and all(x.buffer in graph.constants for x in others)
            if (at := first.setdefault(key, len(nodes))) < len(nodes) and can_move:
                nodes[at] = Node(
                    node.op, nodes[at].args + node.args[1:], nodes[at].outs + node.outs
                )
                continue
        nodes.append(node)
    graph.nodes = nodes
