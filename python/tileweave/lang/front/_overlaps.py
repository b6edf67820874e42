"""Whether two accesses can meet: proofs that they cannot, and trips in which they do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tileweave import ir
from tileweave.lang.front._flow import Flow, deciders
from tileweave.lang.front._polynomials import Algebra, Assumed, Atom, Polynomial, as_constant, total
from tileweave.lang.ops._footprints import Footprint, Span
from tileweave.lang.ops._trace import Access, Deal, Trace


def algebra_of(trace: Trace, flow: Flow, extents: Sequence[ir.Value]) -> Algebra:
    digits = dict(pair for x in trace.deals for pair in zip(x.digits, x.trips, strict=True))
    changing = [result for access in trace.accesses + trace.private for result in access.op.results]
    # An access to a peer's tensor meets those that the peer makes.
    if trace.place and any(access.peer is not None for access in trace.accesses):
        changing.append(trace.place[0]._value)
    return Algebra(
        flow, digits, [*extents, *trace.indices, *trace.counts], changing + trace.indices
    )


def are_apart(algebra: Algebra, a: Access, b: Access, assumed: Assumed) -> bool:
    """Whichever trips make them. What is assumed has `b` as the other."""
    for x, y in zip(a.footprint.spans, b.footprint.spans, strict=True):
        start, other = algebra.of_sum(x.start), algebra.other(algebra.of_sum(y.start))
        gaps = [total((1, other), (-1, algebra.of_sum(end))) for end in x.ends[::-1]]
        gaps += [total((1, start), (-1, algebra.other(algebra.of_sum(end)))) for end in y.ends]
        if any(algebra.is_never_negative(gap, assumed) for gap in gaps):
            return True
    return False


def _hull(algebra: Algebra, spans: Sequence[Span]) -> Span:
    """Of spans that differ only in their constants."""
    first = spans[0]
    lows = [algebra.of_sum(span.start).get((), 0) for span in spans]
    ends = []
    for index, end in enumerate(first.ends):
        highs = [algebra.of_sum(span.ends[index]).get((), 0) for span in spans]
        ends.append((*end, (max(highs) - highs[0],)))
    return Span((*first.start, (min(lows) - lows[0],)), tuple(ends))


def merged(algebra: Algebra, accesses: Sequence[Access]) -> list[Access]:
    """One for those that differ only by constant offsets, as the copies of an unrolled loop do."""
    groups: dict[object, list[Access]] = defaultdict(list)
    for access in accesses:
        forms = [
            frozenset(term for term in algebra.of_sum(each).items() if term[0])
            for span in access.footprint.spans
            for each in (span.start, *span.ends)
        ]
        counts = [len(span.ends) for span in access.footprint.spans]
        groups[
            (access.writes, access.combine, *algebra.flow.around[access.op], *counts, *forms)
        ].append(access)
    hulls = []
    for group in groups.values():
        axes = zip(*(each.footprint.spans for each in group), strict=True)
        spans = tuple(_hull(algebra, each) for each in axes)
        hulls.append(replace(group[0], footprint=Footprint(spans, (), is_exact=False)))
    return hulls


def _decomposed(algebra: Algebra, digit: ir.Value) -> list[ir.Value]:
    """The quotients and remainders into which the kernel takes it apart."""
    own, found = algebra.unknown(digit), {}
    for value, op in algebra.flow.makers.items():
        if op is None or op.name not in ("arith.divsi", "arith.remsi"):
            continue
        rest, by = total((1, algebra.of(op.operands[0])), (-1, own)), algebra.of(op.operands[1])
        if algebra.other(rest) != rest or algebra.other(by) != by or as_constant(by) == 1:
            continue
        found[(op.name, *op.operands)] = value
        pair = [found.get((name, *op.operands)) for name in ("arith.divsi", "arith.remsi")]
        if pair[0] and pair[1]:
            return _decomposed(algebra, pair[0]) + _decomposed(algebra, pair[1])
    return [digit]


def _differences(
    algebra: Algebra, ours: Sequence[ir.Value], theirs: Sequence[ir.Value]
) -> Iterator[Assumed]:
    """One for each way in which two trips can differ: by the first digit that does."""
    equal: dict[tuple[Atom, bool], Polynomial] = {}
    for own, other in zip(ours, theirs, strict=True):
        digit, atom = algebra.unknown(own), Atom(algebra.atoms[other].place, True)
        if not all(has_one_trip(algebra.digits.get(each)) for each in (own, other)):
            yield equal | {(atom, True): total((1, digit), constant=1)}
            yield equal | {(atom, False): total((1, digit), constant=-1)}
        equal |= {(atom, True): digit, (atom, False): digit}


def has_one_trip(trips: Any) -> bool:
    return isinstance(trips, int) and trips <= 1


def differ_with(
    algebra: Algebra, a: Access, b: Access, ours: Sequence[ir.Value], theirs: Sequence[ir.Value]
) -> bool:
    """Whether they are apart whenever these counters differ."""
    return all(are_apart(algebra, a, b, each) for each in _differences(algebra, ours, theirs))


def meet_only_within_a_block(algebra: Algebra, a: Access, b: Access, deals: Sequence[Deal]) -> bool:
    """`a` is the earlier. Trips of the same number go to the same block, in any loop."""
    first, second = deals
    counts = [[algebra.of(trips) for trips in deal.trips[1:]] for deal in deals]
    if counts[0] != [algebra.other(each) for each in counts[1]]:
        return False
    if differ_with(algebra, a, b, first.digits, second.digits):
        return True
    parts = [part for digit in first.digits for part in _decomposed(algebra, digit)]
    return first is second and parts != first.digits and differ_with(algebra, a, b, parts, parts)


def may_precede(algebra: Algebra, store: Access, read: Access, deals: Sequence[Deal]) -> bool:
    """Whether the read may get what the store has written."""
    flow, digits = algebra.flow, {deal.loop: deal.digits for deal in deals}
    if flow.position[store.op] < flow.position[read.op]:
        return not are_apart(algebra, store, read, {})
    counters = [
        counter
        for op, arm in flow.around[read.op]
        if op.name == "scf.for" and (op, arm) in flow.around[store.op]
        for counter in digits.get(op, op.regions[0].arguments[:1])
    ]
    return not differ_with(algebra, store, read, counters, counters)


def sure_overlaps(algebra: Algebra, write: Access, deal: Deal) -> Iterator[bool]:
    """For each range whose next trip surely writes some of the same elements: whether it moves."""
    around = algebra.flow.around[write.op]
    bounds = [each for op, _ in around for each in deciders(op)[3 * (op is deal.loop) :]]
    if (
        not write.footprint.is_exact
        or write.peer is not None
        or any(op.name != "scf.for" for op, _ in around)
        or not algebra.varying.isdisjoint(bounds)
    ):
        return

    def step(span: Span, digit: ir.Value) -> int | None:
        """None unless it is known to be less than the span's length."""
        start = algebra.of_sum(span.start)
        size = abs(start.get((algebra.atoms[digit],), 0))
        for atoms in start:
            for value in (algebra.values[place] for place, _ in atoms):
                counts = value in deal.digits or algebra.is_counter(value)
                if value in algebra.varying and not (counts and len(atoms) == 1):
                    return None
        ends = map(algebra.of_sum, span.ends[1:])
        lengths = [as_constant(total((1, end), (-1, start))) or 0 for end in ends]
        return size if not size or size < min(lengths, default=0) else None

    for digit, trips in zip(deal.digits, deal.trips, strict=True):
        steps = [step(span, digit) for span in write.footprint.spans]
        if not has_one_trip(trips) and None not in steps:
            yield any(steps)
