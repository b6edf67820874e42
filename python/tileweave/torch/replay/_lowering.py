"""Makes the native program of a graph."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import tileweave.lang as tl
from tileweave.torch._adapter import adapter
from tileweave.torch.replay import _attention, _graph
from tileweave.torch.replay._arena import CAPACITY, Arena
from tileweave.torch.replay._calls import EagerCall
from tileweave.torch.replay._fusion import kernel_of
from tileweave.torch.replay._graph import Graph, Node, View
from tileweave.torch.replay._pages import Layout


class Variables(NamedTuple):
    """All that differs from one step to the next, besides the tokens and their positions."""

    tokens: int
    kept: int
    # The address of the cache and its pages, that of the table and its entries.
    cache: int
    pages: int
    table: int
    entries: int
    # For tiles of many tokens, and for single ones: the rows of `work`, their address, and the sum
    # over their tokens of the keys that each sees.
    tiles: int
    tile_work: int
    tile_keys: int
    single_work: int
    single_keys: int
    # Either all single tokens are attended to whole, or all by pages.
    whole: int
    split: int
    parts: int
    part_memory: int


# The index of each.
_AT = Variables(*range(len(Variables._fields)))


class Lowering:
    """It owns all the memory that its parts know by its address."""

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.arena = Arena(graph)
        #: Native steps, and the calls between them.
        self.parts: list[Any] = [adapter.Step()]
        self.slots = torch.zeros(CAPACITY, dtype=torch.int32)
        self.kept = torch.zeros(CAPACITY, dtype=torch.int64)
        #: The most floats that a page of one token leaves for `merge`.
        self.part_size = 0
        self._offsets = layout.offsets()
        self._slabs = layout.views(torch.empty(2 * self._offsets[-1], dtype=layout.dtype))
        self._count = _AT.tokens
        methods = {
            _graph.Products: self._products,
            _graph.Experts: self._experts,
            _graph.Store: self._store,
            _graph.Attention: self._attention,
            _graph.Select: self._select,
            _graph.Call: self._call,
            _graph.Rows: self._rows,
        }
        for node in graph.nodes:
            methods.get(type(node.op), self._operator)(node)

    def _tensor(self, view: View | None) -> Any:
        return None if view is None else self.arena.tensor(view)

    def _products(self, node: Node) -> None:
        a, *others = node.args
        factors, biases = ([self._tensor(x) for x in others[first::2]] for first in (0, 1))
        outs = [self.arena.matrix(view) for view in node.writes()]
        terms = list(zip(factors, biases, outs, strict=True))
        given = self._count, self.arena.matrix(a), node.op.activations
        if node.op.group is None:
            self.parts[-1].add_products(*given, terms)
        else:
            self.parts[-1].add_summed_product(*given, *terms, node.op.group)

    def _experts(self, node: Node) -> None:
        rows, kind = map(self.arena.matrix, (*node.args[:3], *node.writes())), node.op
        facts = kind.total, kind.gating, kind.activations, kind.group
        self.parts[-1].add_experts(self._count, *rows, *map(self._tensor, node.args[3:]), *facts)

    def _operator(self, node: Node) -> None:
        def given(value: Any) -> Any:
            if type(value) is View:
                each = value.sizes[value.axis] if value.axis >= 0 else 0
                return self.arena.tensor(value), value.axis, each
            if isinstance(value, torch.device | torch.layout | torch.memory_format):
                return None
            return list(map(given, value)) if type(value) is tuple else value

        schema = node.op._schema
        self.parts[-1].add_operator(
            self._count, schema.name, schema.overload_name, given(node.args), given(node.outs)
        )

    def _call(self, node: Node) -> None:
        self.parts += EagerCall(node, self.arena, self._count == _AT.tokens), adapter.Step()

    def _select(self, node: Node) -> None:
        self._count = _AT.kept
        source, copy = (self.arena.tensor(view) for view in (*node.reads(), *node.writes()))
        arguments = [(source, -1, 0), 0, (self.kept, 0, 1)]
        self.parts[-1].add_operator(
            self._count, "aten::index_select", "", arguments, [(copy, 0, 1)]
        )

    def _launch(
        self,
        kernel: tl.Kernel,
        given: dict[str, Any],
        varying: dict[str, int | tuple[int, int]],
        count: int,
        work: tuple[int, int],
    ) -> None:
        """`varying` has the addresses and extents that a variable gives, or is added to."""
        words, places = kernel._launcher.prepare(given)
        patches = []
        for name, value in given.items():
            if isinstance(value, Tensor):
                words[places[name]] = value.data_ptr()
        for name, source in varying.items():
            variable, words[places[name]] = source if isinstance(source, tuple) else (source, 0)
            patches.append((places[name], variable))
        self.parts[-1].add_kernel(count, words, patches, *work)

    def _rows(self, node: Node) -> None:
        given = {f"x{i}": self._tensor(view) for i, view in enumerate(node.args)}
        given |= {f"y{i}": self._tensor(view) for i, view in enumerate(node.outs)}
        cost = 4 * sum(view.elements for view in (*node.reads(), *node.writes()))
        count = self._count
        self._launch(kernel_of(node.op), given, {"tokens": count}, count, (count, cost))

    def _in_cache(self, slab: int) -> tuple[int, int]:
        return _AT.cache, self._offsets[slab] * self._slabs[slab].element_size()

    def _store(self, node: Node) -> None:
        (view,), slab, tokens = node.args, node.op.slab, _AT.tokens
        x = self.arena.tensor(view)[0].transpose(0, 1)
        given = {"x": x, "slots": self.slots, "slab": self._slabs[slab]}
        varying: Any = {"tokens": tokens, "pages": _AT.pages, "slab": self._in_cache(slab)}
        self._launch(_attention.store, given, varying, tokens, (tokens, 8 * view.elements))

    def _attention(self, node: Node) -> None:
        kind, q, sinks = node.op, self._tensor(node.args[0])[0], self._tensor(node.args[1])
        out = self._tensor(node.outs[0])[0]
        heads, out_width = out.shape[1:]
        cost = heads * (q.shape[2] + out_width)
        self.part_size = max(self.part_size, heads * (out_width + 2))
        work, parts = torch.empty(2, 4, dtype=torch.int32), torch.empty(2, 2, heads, out_width + 2)
        common = {"sinks": None if sinks is None else sinks.view(heads), "work": work}
        given = common | {"q": q.transpose(0, 1), "table": self.slots}
        given |= {"keys": self._slabs[kind.keys], "values": self._slabs[kind.values]}
        given["form"] = kind.scale, kind.cap, kind.window
        varying: Any = {"keys": self._in_cache(kind.keys), "values": self._in_cache(kind.values)}
        varying |= {"tokens": _AT.tokens, "pages": _AT.pages}
        varying |= {"table": _AT.table, "entries": _AT.entries}
        for single, items, address, keys in (
            (False, _AT.tiles, _AT.tile_work, _AT.tile_keys),
            (True, _AT.whole, _AT.single_work, _AT.single_keys),
        ):
            own = varying | {"items": items, "work": address}
            self._launch(
                _attention.attend, given | {"out": out, "single": single}, own, items, (keys, cost)
            )
        split = _AT.split
        paged: Any = {"items": split, "work": _AT.single_work, "parts": _AT.part_memory}
        paged |= {"most": _AT.parts}
        self._launch(
            _attention.attend_by_pages,
            given | {"parts": parts},
            varying | paged,
            split,
            (_AT.single_keys, cost),
        )
        given = common | {"parts": parts, "out": out, "window": kind.window}
        self._launch(_attention.merge, given, paged, split, (split, cost))
