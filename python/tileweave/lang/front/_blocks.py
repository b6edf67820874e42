"""Keeps a kernel's result from depending on the number of its blocks.

A kernel means what it does on one block. Its blocks share the work where that changes nothing, and
otherwise the first does it all. A kernel that asks which block runs it keeps all its blocks, so
there what every block would write alike is left to the first, or refused.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tileweave import ir
from tileweave.ir._nodes import Operation
from tileweave.lang.front import _overlaps
from tileweave.lang.front._flow import Flow
from tileweave.lang.front._polynomials import Algebra
from tileweave.lang.ops._trace import STOPS, Access, Deal, KernelError, Trace

_NOTIFY, _WAIT = "tile.notify", "tile.wait"
# Of one tensor. With more, there are too many pairs to look at each.
_MAX_ACCESSES = 32


@dataclass(frozen=True)
class Cause:
    location: ir.Location
    text: str

    @classmethod
    def at(cls, op: Operation, text: str) -> Cause:
        return cls(op.location or ir.Location("", 0), text)


class RaceError(KernelError):
    """The blocks of a kernel would race."""

    def __init__(self, cause: Cause) -> None:
        super().__init__("{}:{}:{}: error: race: {}".format(*cause.location, cause.text))


@dataclass(frozen=True)
class Sharing:
    is_alone: bool = False
    #: Why the first block does all, although the kernel has loops over blocks().
    reason: Cause | None = None
    race: Cause | None = None


def _line(op: Operation) -> str:
    return f"line {op.location.line}" if op.location else "another line"


class _Analysis:
    def __init__(self, trace: Trace, flow: Flow, extents: Sequence[ir.Value]) -> None:
        self._trace, self._flow, self._extents = trace, flow, extents
        self._deals = {deal.loop: deal for deal in trace.deals}
        self._signals = [op for op in flow.around if op.name in (_NOTIFY, _WAIT)]
        self._tensors: dict[ir.Value, list[Access]] = defaultdict(list)
        for access in sorted(trace.accesses, key=lambda each: flow.position[each.op]):
            self._tensors[access.tensor].append(access)
        self.asks = any(value in flow.live for value in trace.indices + trace.counts)

    @functools.cached_property
    def _algebra(self) -> Algebra:
        return _overlaps.algebra_of(self._trace, self._flow, self._extents)

    def _deal(self, op: Operation) -> Deal | None:
        return next((self._deals[at] for at, _ in self._flow.around[op] if at in self._deals), None)

    def _is_on_first_block(self, deal: Deal | None) -> bool:
        return deal is not None and all(map(_overlaps.has_one_trip, deal.trips))

    def _signals_in(self, deal: Deal | None) -> set[str]:
        return {op.name for op in self._signals if self._deal(op) is deal}

    def _carried(self) -> Iterator[tuple[Deal, ir.Value]]:
        for deal in self._trace.deals:
            for value in (*deal.loop.regions[0].arguments[1:], *deal.loop.results):
                if value in self._flow.live:
                    yield deal, value

    def _scratch_across_trips(self) -> Iterator[Access]:
        """The writes that may be read in another trip, or after the loop."""
        around = self._flow.around
        for write in (each for each in self._trace.private if each.writes):
            deal, maker = self._deal(write.op), self._flow.makers[write.tensor]
            users = {self._deal(x.op) for x in self._trace.private if x.tensor is write.tensor}
            if deal is None or maker is None or self._deal(maker) is not None:
                continue
            passes = [
                op for op, _ in around[deal.loop][len(around[maker]) :] if op.name == "scf.for"
            ]
            if passes or users != {deal} or not deal.is_independent:
                yield write

    def overlaps(self) -> Iterator[Cause]:
        """The sure ones. If a window stays where it is, one block can do all."""
        for write in (each for each in self._trace.accesses if each.writes and not each.combine):
            deal = self._deal(write.op)
            if deal is None or len(self._signals_in(deal)) == 2:
                continue
            for moves in _overlaps.sure_overlaps(self._algebra, write, deal):
                if moves:
                    yield Cause.at(
                        write.op,
                        f"the trips of blocks() overlap in {write.name}, since this window is "
                        "longer than their step. Make the two equal, or loop over a plain range",
                    )
                elif self.asks or deal.is_independent:
                    yield Cause.at(
                        write.op,
                        f"several trips write the same elements of {write.name}. Give each its own",
                    )

    def _is_signalled(self, a: Access, b: Access) -> bool:
        """Whether the kernel orders the two itself, which the simulator checks."""
        first, second, position = self._deal(a.op), self._deal(b.op), self._flow.position
        if first is None:
            return False
        if first is second:
            used = self._signals_in(first)
            return len(used) == 2 or (bool(used) and a.is_symmetric and a.writes != b.writes)
        return any(
            op.name == _NOTIFY and self._deal(op) is first and position[op] > position[a.op]
            for op in self._signals
        ) and any(
            op.name == _WAIT and self._deal(op) in (second, None) and position[op] < position[b.op]
            for op in self._signals
        )

    def _is_promised(self, a: Access, b: Access, deal: Deal) -> bool:
        """The promise is for one pass of the loops around it."""
        if not deal.is_independent:
            return False
        outer = [op for op, _ in self._flow.around[deal.loop] if op.name == "scf.for"]
        counters = [op.regions[0].arguments[0] for op in outer]
        return not counters or _overlaps.differ_with(self._algebra, a, b, counters, counters)

    def _may_meet(self, a: Access, b: Access) -> bool:
        """On different blocks, if the first makes the stores outside blocks()."""
        first, second = self._deal(a.op), self._deal(b.op)
        if a.combine and a.combine == b.combine:
            return False
        if first is not None and first is second and self._is_promised(a, b, first):
            return False
        if all(
            self._is_on_first_block(deal) or (deal is None and each.writes)
            for each, deal in ((a, first), (b, second))
        ):
            return False
        if self._is_signalled(a, b) or _overlaps.are_apart(self._algebra, a, b, {}):
            return False
        if first is None or second is None:
            return True
        return not _overlaps.meet_only_within_a_block(self._algebra, a, b, (first, second))

    def dependences(self) -> Iterator[Cause]:
        """What would differ on several blocks, in a kernel that does not tell them apart."""
        for deal in (each for each in self._trace.deals if STOPS in each.loop.attributes):
            yield Cause.at(deal.loop, "a trip can end this loop; `continue` would end only its own")
        for deal, value in self._carried():
            yield Cause.at(deal.loop, f"{value.name} is carried from one trip to the next, or out")
        for write in self._scratch_across_trips():
            yield Cause.at(
                write.op,
                f"{write.name} outlives the trip that writes it. Call scratch() within the loop",
            )
        for op in self._signals:
            if op.name == _NOTIFY and self._deal(op) is None:
                yield Cause.at(op, "this signal is given outside blocks()")
        for accesses in self._tensors.values():
            if len(accesses) > _MAX_ACCESSES and not self._signals:
                accesses = _overlaps.merged(self._algebra, accesses)
            for a, b in itertools.combinations_with_replacement(accesses, 2):
                if (a.writes or b.writes) and self._may_meet(a, b):
                    loop = self._deal(a.op)
                    can_promise = loop and loop is self._deal(b.op) and not loop.is_independent
                    yield Cause.at(
                        b.op,
                        f"this may {'write' if b.writes else 'read'} elements of {b.name} that "
                        f"another block {'writes' if a.writes else 'reads'} in {_line(a.op)}"
                        + ". If no trip does, say blocks(..., independent=True)"
                        * bool(can_promise),
                    )

    @functools.cached_property
    def _varying(self) -> set[ir.Value]:
        carried = [value for _, value in self._carried()]
        return self._flow.computed_from(self._trace.indices + carried) if self.asks else set()

    def common_stores(self) -> list[Access]:
        """Those that every block would make, to the same place."""
        if self.asks and self._signals_in(None):
            return []
        return [
            access
            for access in self._trace.accesses
            if access.writes
            and not (access.combine and self.asks)
            and self._deal(access.op) is None
            and self._varying.isdisjoint(self._flow.controls(access.op))
            and self._varying.isdisjoint(access.op.operands[1:])
        ]

    def common_prints(self) -> list[Operation]:
        prints = [] if self.asks else [op for op in self._flow.around if op.name == "tile.print"]
        return [op for op in prints if self._deal(op) is None]

    def races(self, common: Sequence[Access]) -> Iterator[Cause]:
        """Of a kernel that tells its blocks apart."""
        advice = "Put it in a loop over blocks(), or under `if block_index() == 0`"
        for store in common:
            if not self._varying.isdisjoint(store.op.operands):
                yield Cause.at(
                    store.op,
                    f"every block writes its own value to these elements of {store.name}. {advice}",
                )
            for other in self._tensors[store.tensor]:
                if other not in common and not _overlaps.are_apart(self._algebra, store, other, {}):
                    yield Cause.at(
                        store.op,
                        f"every block writes these elements of {store.name}, which "
                        f"{_line(other.op)} may use on another. {advice}",
                    )


def _is_first(builder: ir.Builder) -> ir.Value:
    operands = [*builder.op("tile.block_index", [], ["index"]), builder.constant(0)]
    return builder.op("arith.cmpi", operands, ["i1"], predicate=0)[0]


def _leave_all_to_first(trace: Trace, body: ir.Block) -> None:
    builder = trace.builder
    with builder.at(trace.entry):
        one = builder.constant(1)
    for deal in trace.deals:
        deal.loop.operands[2] = one
    items, body._items = body._items, []
    with builder.at(body):
        builder.if_(_is_first(builder))[0]._items = items


def _leave_to_first(trace: Trace, ops: Sequence[Operation]) -> None:
    with trace.builder.at(trace.entry):
        is_first = _is_first(trace.builder)
    for op in ops:
        op.regions = [ir.Block([], (), (), [replace(op)]), ir.Block([], (), ())]
        op.name, op.operands, op.attributes = "scf.if", [is_first], {}


def settle(trace: Trace, body: ir.Block, flow: Flow, extents: Sequence[ir.Value]) -> Sharing:
    """Changes the program so that its blocks cannot race, unless it gives a race."""
    analysis = _Analysis(trace, flow, extents)
    if race := next(analysis.overlaps(), None):
        return Sharing(race=race)
    if not analysis.asks:
        reason = next(analysis.dependences(), None) if trace.deals else None
        if reason or not trace.deals:
            _leave_all_to_first(trace, body)
            return Sharing(is_alone=True, reason=reason)
    common = analysis.common_stores()
    if analysis.asks and (race := next(analysis.races(common), None)):
        return Sharing(race=race)
    _leave_to_first(trace, [*(each.op for each in common), *analysis.common_prints()])
    for deal in () if analysis.asks else trace.deals:
        deal.loop.attributes["tile.independent"] = trace.builder._verbatim("unit")
    return Sharing()
