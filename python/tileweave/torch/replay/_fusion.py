"""Turns runs of pointwise operators and sums along rows into kernels of the language.

Such a kernel takes one token at a time, whose values are tiles: a row, or a row for each head. They
stay in FP32 from one operator to the next, unless the model converts them.
"""

import functools
import hashlib
import linecache
from pathlib import Path
from typing import Any

import tileweave.lang as tl
from tileweave.torch.replay._expressions import TYPES, expression, is_reduction
from tileweave.torch.replay._graph import Graph, Node, Rows, View
from tileweave.torch.replay._passes import changed_buffers, drop_unused

_MOST_NODES = 64


def _as_tile(view: View, result: View) -> View | None:
    """An operand of an operator with that result, as [tokens, rows, columns] or without tokens."""
    missing = len(result.sizes) - len(view.sizes)
    axes = [(1, 0)] * missing + list(zip(view.sizes, view.strides, strict=True))
    first = []
    if result.axis >= 0:
        tokens = axes.pop(result.axis)
        if tokens[0] != 1 or view.axis not in (-1, result.axis - missing):
            return None
        first = [tokens] * (view.axis >= 0)
    *leading, columns = axes or [(1, 0)]
    rows = [each for each in leading if each[0] > 1] or [(1, 0)]
    if len(rows) > 1 or not view.elements:
        return None
    sizes, strides = zip(*first, *rows, columns, strict=True)
    return View(view.buffer, view.offset, sizes, strides, min(view.axis, 0))


def _tiles(graph: Graph, node: Node) -> dict[View, View] | None:
    """Those of its operands and its result, if a kernel can compute it."""
    if not hasattr(node.op, "tags") or not node.outs or any(node.outs[1:]) or not node.outs[0]:
        return None
    out = whole = node.outs[0]
    views = [*node.reads(), out]
    if any(graph.dtype_of(view) not in TYPES for view in views) or not expression(node, str):
        return None
    if is_reduction(node) and len(out.sizes) < len(node.args[0].sizes):
        whole = out._replace(sizes=(*out.sizes, 1), strides=(*out.strides, 0))
    tiles: dict[View, Any] = {x: _as_tile(whole if x is out else x, whole) for x in views}
    return tiles if all(tiles.values()) else None


class _Run:
    """Nodes that will be one kernel."""

    def __init__(self) -> None:
        self.members: list[tuple[Node, dict[View, View]]] = []
        self.results: dict[int, View] = {}

    def takes(self, tiles: dict[View, View]) -> bool:
        """A result can be used only whole, and in its own shape."""
        fits = all(self.results.get(tile.buffer, tile) == tile for tile in tiles.values())
        return fits and len(self.members) < _MOST_NODES

    def add(self, node: Node, tiles: dict[View, View]) -> None:
        self.members.append((node, tiles))
        result = tiles[next(node.writes())]
        self.results[result.buffer] = result

    def inputs(self) -> list[View]:
        every = (tile for _, tiles in self.members for tile in tiles.values())
        return [tile for tile in dict.fromkeys(every) if tile.buffer not in self.results]

    def as_node(self, wanted: set[int]) -> Node:
        inputs = self.inputs()
        outputs = [x for x in self.results.values() if x.buffer in wanted and x.axis >= 0]
        names = {tile: f"v{i}" for i, tile in enumerate([*inputs, *self.results.values()])}
        lines = [
            f"{names[x]} = tl.load(x{i}{'[t]' * (x.axis >= 0)}).astype(tl.f32)"
            for i, x in enumerate(inputs)
        ]
        for node, tiles in self.members:
            value = expression(node, lambda view, tiles=tiles: names[tiles[view]])  # type: ignore[misc]
            lines.append(f"{names[tiles[next(node.writes())]]} = {value}")
        lines += [f"y{i}[t] = {names[y]}" for i, y in enumerate(outputs)]
        parameters = [
            *(f"x{i}" for i in range(len(inputs))),
            *(f"y{i}" for i in range(len(outputs))),
        ]
        head = f"def rows({', '.join(parameters)}):\n    for t in tl.blocks(range(y0.shape[0])):\n"
        shapes = [
            f"{'tokens ' * (x.axis >= 0)}{x.sizes[-2]} {x.sizes[-1]}" for x in inputs + outputs
        ]
        signature = f"{', '.join(shapes[: len(inputs)])} -> {'!, '.join(shapes[len(inputs) :])}!"
        text = head + "".join(f"        {line}\n" for line in lines)
        return Node(Rows(signature, text), tuple(inputs), tuple(outputs))


def fuse(graph: Graph) -> None:
    changed = changed_buffers(graph)
    order: list[Node | _Run] = []
    # What does not depend on the tokens, such as 1 + weight, each kernel computes for itself.
    shared: dict[int, tuple[Node, dict[View, View]]] = {}
    run: _Run | None = None

    def add(run: _Run, node: Node, tiles: dict[View, View]) -> None:
        for tile in (tiles[view] for view in node.reads()):
            if tile.buffer in shared and tile.buffer not in run.results:
                maker, its = shared[tile.buffer]
                uses = {x for x in (*tiles.values(), *run.inputs()) if x.buffer == tile.buffer}
                if uses == {its[next(maker.writes())]} and run.takes(its):
                    add(run, maker, its)
        run.add(node, tiles)

    for node in graph.nodes:
        views, tiles = [*node.reads(), *node.writes()], _tiles(graph, node)
        if all(view.axis < 0 and view.buffer not in changed for view in views):
            order.insert(len(order) - (run is not None), node)
            if tiles:
                shared[views[-1].buffer] = node, tiles
        elif tiles is None or views[-1].axis < 0:
            order.append(node)
            run = None
        else:
            if run is None or not run.takes(tiles):
                order.append(run := _Run())
            add(run, node, tiles)
    read = [
        x for each in order for x in (each.inputs() if isinstance(each, _Run) else each.reads())
    ]
    wanted = {view.buffer for view in (*read, *graph.outputs)}
    graph.nodes = [each.as_node(wanted) if isinstance(each, _Run) else each for each in order]
    drop_unused(graph)


@functools.cache
def kernel_of(rows: Rows) -> tl.Kernel:
    """Its text holds only names of ours, and numbers."""
    digest = hashlib.sha256(rows.text.encode()).hexdigest()[:12]
    file = str(Path(__file__).with_name(f"<rows {digest}>"))
    linecache.cache[file] = len(rows.text), None, rows.text.splitlines(True), file
    space: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(rows.text, file, "exec"), space)
    return tl.kernel(rows.signature)(space["rows"])
