"""A program's integers as polynomials, and proofs that one is never negative."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tileweave import ir
from tileweave.lang.front._flow import Flow, is_tile
from tileweave.lang.ops._footprints import Sum
from tileweave.lang.ops._scalars import Scalar

# A larger one counts as an unknown of its own.
_MAX_TERMS, _MAX_DEGREE = 24, 4
# Of one proof, and of all of a kernel's. What takes more is not proved.
_MAX_DEPTH, _MAX_STEPS, _MAX_ALL_STEPS = 48, 2_000, 200_000


class Atom(NamedTuple):
    """An unknown: a value by its place in the program, as one of two trips or blocks has it."""

    place: int
    is_other: bool = False


Polynomial = dict[tuple[Atom, ...], int]
#: (c, p) says that c times an atom is at least p, or at most p.
Bound = tuple[int, Polynomial]
#: Further bounds of atoms, by whether they are lower ones.
Assumed = Mapping[tuple[Atom, bool], Polynomial]


def total(*terms: tuple[int, Polynomial], constant: int = 0) -> Polynomial:
    result: Polynomial = {(): constant}
    for factor, polynomial in terms:
        for atoms, count in polynomial.items():
            result[atoms] = result.get(atoms, 0) + factor * count
    return {atoms: count for atoms, count in result.items() if count}


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    return total(*((n, {tuple(sorted(x + y)): m}) for x, n in a.items() for y, m in b.items()))


def as_constant(polynomial: Polynomial) -> int | None:
    return polynomial.get((), 0) if polynomial.keys() <= {()} else None


class Algebra:
    """The atom of a loop's counter is the number of its trip, from 0."""

    def __init__(
        self,
        flow: Flow,
        digits: Mapping[ir.Value, Any],
        extents: Iterable[ir.Value],
        changing: Iterable[ir.Value],
    ) -> None:
        """`digits` count the trips of a range of blocks(), and come with their numbers. `extents`
        are not negative. `changing` may differ between blocks, whatever they are computed from."""
        self.flow, self.digits, self.extents = flow, digits, set(extents)
        self.values = list(flow.makers)
        self.atoms = {value: Atom(place) for place, value in enumerate(self.values)}
        self.varying = set(changing)
        self._polynomials: dict[ir.Value, Polynomial] = {}
        self._steps = self._limit = 0
        for value, op in flow.makers.items():
            if op is not None and (
                op.regions or any(each in self.varying or is_tile(each) for each in op.operands)
            ):
                self.varying.add(value)
            self._polynomials[value] = self._expand(value)

    def _expand(self, value: ir.Value) -> Polynomial:
        op, result = self.flow.makers[value], self.unknown(value)
        if op is None or value.type != "index":
            return result
        if op.name == "arith.constant":
            return total(constant=int(str(op.attributes["value"]).split()[0]))
        own, parts = result, [self._polynomials[each] for each in op.operands]
        if self.is_counter(value):
            return total((1, parts[0]), (1, times(parts[2], own)))
        if op.name in ("arith.addi", "arith.subi"):
            result = total((1, parts[0]), (1 if op.name == "arith.addi" else -1, parts[1]))
        elif op.name == "arith.muli":
            result = times(*parts)
        is_small = len(result) <= _MAX_TERMS and all(len(each) <= _MAX_DEGREE for each in result)
        return result if is_small else own

    def unknown(self, value: ir.Value) -> Polynomial:
        return {(self.atoms[value],): 1}

    def is_counter(self, value: ir.Value) -> bool:
        op = self.flow.makers[value]
        return op is not None and op.name == "scf.for" and value is op.regions[0].arguments[0]

    def of(self, number: Any) -> Polynomial:
        value = number._value if isinstance(number, Scalar) else number
        return self._polynomials[value] if isinstance(value, ir.Value) else total(constant=value)

    def of_sum(self, products: Sum) -> Polynomial:
        result: Polynomial = {}
        for factors in products:
            product: Polynomial = {(): 1}
            for factor in factors:
                product = times(product, self.of(factor))
            result = total((1, result), (1, product))
        return result

    def other(self, polynomial: Polynomial) -> Polynomial:
        """As another trip or block has it."""
        return {
            tuple(sorted(Atom(at, self.values[at] in self.varying) for at, _ in atoms)): count
            for atoms, count in polynomial.items()
        }

    def _bounds(self, value: ir.Value, lower: bool) -> list[list[Bound]]:
        """Of each list, at least one bound holds."""
        op = self.flow.makers[value]
        if value in self.digits:
            return [[(1, {} if lower else total((1, self.of(self.digits[value])), constant=-1))]]
        if op is None or not op.operands or value in self.extents:
            return [[(1, {})]] if lower and value in self.extents else []
        a, b = self.of(op.operands[0]), self.of(op.operands[-1])
        if op.name in ("arith.maxsi", "arith.minsi"):
            both = [(1, a), (1, b)]
            return [[each] for each in both] if lower == (op.name == "arith.maxsi") else [both]
        # The language uses divsi and remsi only for numbers that are not negative.
        if op.name == "arith.remsi":
            return [[(1, {} if lower else total((1, b), constant=-1))]]
        if self.is_counter(value):
            step = as_constant(self.of(op.operands[2]))
            length = total((1, self.of(op.operands[1])), (-1, a), constant=-1)
            return [[(1, {})]] if lower else [[(step, length)]] if step else []
        found: list[list[Bound]] = []
        if op.name in ("arith.divsi", "arith.floordivsi") and (by := as_constant(b) or 0) > 0:
            found.append([(by, total((1, a), constant=(1 - by) * lower))])
        return found + [[(1, {})]] * (lower and op.name == "arith.divsi")

    def is_never_negative(self, polynomial: Polynomial, assumed: Assumed) -> bool:
        self._limit = min(self._steps + _MAX_STEPS, _MAX_ALL_STEPS)
        return self._prove(polynomial, assumed, _MAX_DEPTH)

    def _prove(self, polynomial: Polynomial, assumed: Assumed, depth: int) -> bool:
        """Replaces the latest atom by a bound, which has only earlier ones, until none is left."""
        if (constant := as_constant(polynomial)) is not None:
            return constant >= 0
        self._steps += 1
        if depth == 0 or self._steps > self._limit:
            return False
        # All are integers, so dividing may round the constant down.
        common = math.gcd(*(count for atoms, count in polynomial.items() if atoms))
        atom = max(atoms[-1] for atoms in polynomial if atoms)
        factor: Polynomial = {}
        rest: Polynomial = {}
        for atoms, count in polynomial.items():
            if atom in atoms[:-1]:
                return False
            if atom in atoms:
                factor[atoms[:-1]] = count // common
            else:
                rest[atoms] = count // common
        lower = self._prove(factor, assumed, depth - 1)
        if not lower and not self._prove(total((-1, factor)), assumed, depth - 1):
            return False
        choices = [
            [(scale, self.other(bound) if atom.is_other else bound) for scale, bound in cases]
            for cases in self._bounds(self.values[atom.place], lower)
        ]
        if (atom, lower) in assumed:
            choices.insert(0, [(1, assumed[atom, lower])])

        def follows(scale: int, bound: Polynomial) -> bool:
            replaced = total((scale, rest), (1, times(factor, bound)), constant=scale - 1)
            return self._prove(replaced, assumed, depth - 1)

        return any(all(follows(*each) for each in cases) for cases in choices)
