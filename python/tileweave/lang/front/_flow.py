"""What each value of a traced program is computed from, and where each op stands."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tileweave import ir
from tileweave.ir._nodes import Operation
from tileweave.lang.ops._trace import STOPS

_WRITES = ("tile.store", "tile.set", "tile.put", "tile.scatter", "tile.atomic")


def is_tile(value: ir.Value) -> bool:
    return str(value.type).startswith("tensor")


def deciders(op: Operation) -> list[ir.Value]:
    """Of a loop or a branch: its bounds or its condition, and whether it has stopped."""
    stops = op.attributes.get(STOPS)
    return op.operands[:3] + ([] if stops is None else [op.results[int(stops)]])


def _closure(start: Iterable[ir.Value], edges: Mapping[ir.Value, list[ir.Value]]) -> set[ir.Value]:
    reached = set(start)
    work = list(reached)
    while work:
        fresh = set(edges.get(work.pop(), ())) - reached
        reached |= fresh
        work += fresh
    return reached


class Flow:
    def __init__(self, body: ir.Block) -> None:
        #: In the order of their making, with the op that has each as a result or an argument.
        self.makers: dict[ir.Value, Operation | None] = dict.fromkeys(body.arguments)
        #: In program order, with the loops and branches around each, and which of their regions.
        self.around: dict[Operation, list[tuple[Operation, int]]] = {}
        self._sources: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._effects: list[ir.Value] = []
        self._enter(body, [])
        self.position = {op: index for index, op in enumerate(self.around)}
        #: What a store, a signal or a failure depends on.
        self.live = _closure(self._effects, self._sources)

    def controls(self, op: Operation) -> list[ir.Value]:
        """The bounds and conditions that decide how often it runs."""
        return [value for outer, _ in self.around[op] for value in deciders(outer)]

    def computed_from(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        users = defaultdict(list)
        for value, sources in self._sources.items():
            for source in sources:
                users[source].append(value)
        return _closure(values, users)

    def _enter(self, block: ir.Block, around: list[tuple[Operation, int]]) -> None:
        for op in block._operations():
            self.around[op] = around
            for index, region in enumerate(op.regions if op.name.startswith("scf.") else ()):
                self.makers |= dict.fromkeys(region.arguments, op)
                self._enter(region, [*around, (op, index)])
            self.makers |= dict.fromkeys(op.results, op)
            self._connect(op)

    def _connect(self, op: Operation) -> None:
        if op.name == "scf.yield":
            owner = self.around[op][-1][0]
            for takers in (owner.results, owner.regions[0].arguments[1:]):
                for taker, value in zip(takers, op.operands, strict=False):
                    self._sources[taker].append(value)
        elif op.name.startswith("scf."):
            for value in (*op.results, *op.regions[0].arguments):
                self._sources[value] += deciders(op)
            for takers in (op.results, op.regions[0].arguments[1:]):
                for taker, value in zip(takers, op.operands[3:], strict=False):
                    self._sources[taker].append(value)
        elif op.results:
            inner = [each for region in op.regions for each in region._operations()]
            self._sources[op.results[0]] += [x for each in (op, *inner) for x in each.operands]
        else:
            self._effects += op.operands + self.controls(op)
            window = self.makers[op.operands[1]] if op.name in _WRITES else None
            memory = window and self.makers[window.operands[0]]
            if memory and memory.name == "tile.scratch":
                self._sources[memory.results[0]] += op.operands + self.controls(op)
