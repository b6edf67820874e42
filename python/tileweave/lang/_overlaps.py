"""Whether two accesses can meet: proofs that they cannot, and trips in which they do."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tileweave import ir
from tileweave.lang._footprints import Footprint, Span
from tileweave.lang._polynomials import Algebra, Assumed, Atom, Polynomial, as_constant, total
from tileweave.lang._trace import Access, Deal

# What extents and integer arguments are in a sample: room for three trips of any tile.
_SAMPLE = 3 << 24
# What an argument is that the kernel divides by, so that the remainders come round.
_PERIOD = 1 << 12
_PREDICATES = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.divsi": operator.floordiv,
    "arith.floordivsi": operator.floordiv,
    "arith.remsi": operator.mod,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}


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
        groups[(access.writes, *algebra.flow.around[access.op], *counts, *forms)].append(access)
    return [
        replace(
            group[0],
            footprint=Footprint(
                tuple(
                    _hull(algebra, spans)
                    for spans in zip(*(each.footprint.spans for each in group), strict=True)
                ),
                (),
                is_exact=False,
            ),
        )
        for group in groups.values()
    ]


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


def meet_only_within_a_block(algebra: Algebra, a: Access, b: Access, deals: Sequence[Deal]) -> bool:
    """`a` is the earlier. Trips of the same number go to the same block, in any loop."""
    first, second = deals
    counts = [[algebra.of(trips) for trips in deal.trips[1:]] for deal in deals]
    if counts[0] != [algebra.other(each) for each in counts[1]]:
        return False

    def proves(ours: Sequence[ir.Value], theirs: Sequence[ir.Value]) -> bool:
        return all(are_apart(algebra, a, b, each) for each in _differences(algebra, ours, theirs))

    if proves(first.digits, second.digits):
        return True
    parts = [part for digit in first.digits for part in _decomposed(algebra, digit)]
    return first is second and parts != first.digits and proves(parts, parts)


class _UnknownError(Exception):
    """It comes from the data."""


class _Sample:
    """The program's integers in one trip. The counters that are not given are in their first."""

    def __init__(self, algebra: Algebra, counters: dict[ir.Value, int]) -> None:
        self._algebra, self._known = algebra, dict(counters)

    def __call__(self, polynomial: Polynomial) -> int:
        values = self._algebra.values
        return sum(
            count * math.prod(self.atom(values[place]) for place, _ in atoms)
            for atoms, count in polynomial.items()
        )

    def atom(self, value: ir.Value) -> int:
        if value not in self._known:
            self._known[value] = self._compute(value)
        return self._known[value]

    def _compute(self, value: ir.Value) -> int:
        algebra, op = self._algebra, self._algebra.flow.makers[value]
        if op is None and value.type == "index":
            return 0 if value.name == "rank" else _SAMPLE
        if value in algebra.digits or algebra.is_counter(value):
            return 0
        if op is not None and op.name == "arith.constant" and value.type == "i1":
            return int(str(op.attributes["value"]).split()[0])
        if op is None or not (op.name in _FUNCTIONS or op.name == "arith.cmpi"):
            raise _UnknownError
        function = _FUNCTIONS.get(op.name) or _PREDICATES[int(op.attributes["predicate"] or 0)]
        return int(function(*(self(algebra.of(each)) for each in op.operands)))

    def reaches(self, access: Access, deal: Deal) -> bool:
        def number(value: Any) -> int:
            return self(self._algebra.of(value))

        return all(
            all(self.atom(x) < number(n) for x, n in zip(deal.digits, deal.trips, strict=True))
            if op is deal.loop
            else number(op.regions[0].arguments[0]) < number(op.operands[1])
            if op.name == "scf.for"
            else number(op.operands[0]) != arm
            for op, arm in self._algebra.flow.around[access.op]
        )


@dataclass(frozen=True)
class _Write:
    access: Access
    trip: tuple[int, ...]
    peer: int
    starts: list[int]
    ends: list[int]


def _divisors(algebra: Algebra, deal: Deal) -> list[ir.Value]:
    return [
        op.operands[1]
        for op, around in algebra.flow.around.items()
        if op.name in ("arith.remsi", "arith.floordivsi") and (deal.loop, 0) in around
    ]


def _samples(
    algebra: Algebra, access: Access, deal: Deal, fixed: dict[ir.Value, int], trips: set[int]
) -> Iterator[_Write]:
    loops = [op for op, _ in algebra.flow.around[access.op] if op.name == "scf.for"]
    counters = [op.regions[0].arguments[0] for op in loops if op is not deal.loop]
    spans = access.footprint.spans
    starts = [algebra.of_sum(span.start) for span in spans]
    ends = [list(map(algebra.of_sum, span.ends)) for span in spans]
    moves = [{each: 1} for each in counters] + [{x: n} for x in deal.digits for n in sorted(trips)]
    for move in ({}, *moves):
        sample = _Sample(algebra, fixed | move)
        try:
            if sample.reaches(access, deal):
                yield _Write(
                    access,
                    tuple(map(sample.atom, deal.digits)),
                    0 if access.peer is None else sample(algebra.of(access.peer)),
                    list(map(sample, starts)),
                    [min(map(sample, each)) for each in ends],
                )
        except (_UnknownError, ZeroDivisionError, RecursionError):
            continue


@dataclass(frozen=True)
class Collision:
    """For some shapes and arguments, two trips write one element."""

    first: Access
    second: Access
    #: They do for any that give the loop two trips: by a window that is longer than its step, or
    #: by the same window.
    is_sliding: bool
    is_repeated: bool


def _has_argument(algebra: Algebra, polynomial: Polynomial) -> bool:
    values = [algebra.values[place] for atoms in polynomial for place, _ in atoms]
    return any(algebra.flow.makers[each] is None and each not in algebra.extents for each in values)


def _collision(algebra: Algebra, deal: Deal, a: _Write, b: _Write) -> Collision:
    def is_plain(start: Polynomial, has_moved: bool) -> bool:
        """Whether any shapes would move it as those of the sample have."""
        return all(
            len(atoms) == 1
            and (
                (value := algebra.values[atoms[0].place]) in deal.digits
                or (algebra.is_counter(value) and not has_moved)
                or value not in algebra.varying
            )
            for atoms in start
            if atoms
        )

    around = algebra.flow.around[a.access.op]
    moved, is_fixed = [], a.access is b.access and all(op.name == "scf.for" for op, _ in around)
    for span, x, y in zip(a.access.footprint.spans, a.starts, b.starts, strict=True):
        start = algebra.of_sum(span.start)
        is_fixed &= is_plain(start, x != y)
        if x != y:
            lengths = [total((1, algebra.of_sum(end)), (-1, start)) for end in span.ends]
            # No argument may decide how far it reaches.
            moved.append(
                any(as_constant(each) is not None for each in lengths)
                and not any(_has_argument(algebra, each) for each in lengths[1:])
            )
    return Collision(
        a.access, b.access, is_fixed and bool(moved) and all(moved), is_fixed and not moved
    )


def _meeting(samples: list[_Write]) -> Iterator[tuple[_Write, _Write]]:
    samples.sort(key=lambda sample: sample.starts[:1])
    for index, a in enumerate(samples):
        for b in samples[index + 1 :]:
            if a.ends and b.starts[0] >= a.ends[0]:
                break
            lows, highs = map(max, a.starts, b.starts), map(min, a.ends, b.ends)
            if a.trip != b.trip and a.peer == b.peer and all(map(operator.lt, lows, highs)):
                yield a, b


def collisions(algebra: Algebra, writes: Sequence[Access], deal: Deal) -> Iterator[Collision]:
    """In one tensor, among a loop's first trips and those at which a remainder starts again."""
    divisors = _divisors(algebra, deal)
    periods = {abs(as_constant(algebra.of(each)) or 1) for each in divisors}
    arguments = [each for each in dict.fromkeys(divisors) if algebra.flow.makers[each] is None]
    trials = [({}, {1, 2} | periods), *(({each: _PERIOD}, {_PERIOD}) for each in arguments)]
    exact = [access for access in writes if access.footprint.is_exact]
    for fixed, trips in trials:
        samples = [x for access in exact for x in _samples(algebra, access, deal, fixed, trips)]
        yield from (_collision(algebra, deal, a, b) for a, b in _meeting(samples))
