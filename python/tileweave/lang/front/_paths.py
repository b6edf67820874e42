"""A call's variables, and the paths that they take through run-time branches and loops.

`break`, `continue` and `return` only set a hidden variable. What follows runs if that is still 0,
which is decided now if it is known, and otherwise by a branch.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tileweave.lang.ops import _control, _grid
from tileweave.lang.ops._control import UNSET, Lost, Variables
from tileweave.lang.ops._scalars import Index, Scalar, bounds, combine, lower, same, select
from tileweave.lang.ops._trace import Deal, Symbolic, current
from tileweave.lang.ops._values import truth

JUMP, RESULT = "jumped to", "returned value"
#: From the nearest to the farthest. ENDED is for a `while` whose condition has failed.
CONTINUE, ENDED, BREAK, RETURN = 1, 2, 3, 4

_Step = Callable[[], None]


def _containers(values: Iterable[Any]) -> list[object]:
    """The lists, sets, dicts, arrays and iterators that can be reached from the values."""
    seen: dict[int, object] = {}
    work = list(values)
    while work:
        value = work.pop()
        if id(value) in seen or isinstance(value, Symbolic | ModuleType | Paths) or callable(value):
            continue
        seen[id(value)] = value
        if isinstance(value, list | tuple | set | dict):
            work += value.values() if isinstance(value, dict) else value
        elif not type(value).__module__.startswith(("torch", "tileweave")):
            work += getattr(value, "__dict__", {}).values()
    return [x for x in seen.values() if isinstance(x, list | set | dict | np.ndarray | Iterator)]


def _one_of(jump: Index, sources: Sequence[Index]) -> Index:
    ends = [end for each in sources for end in bounds(each)]
    least, most = min(ends), max(ends)
    return Scalar(lower(jump), least, most) if least < most else least


class Paths:
    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self._names: Variables = dict(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                self._names[name] = cell.cell_contents
        self._locals: Variables = {}
        self._outside = (*code.co_names, *code.co_freevars)
        # Of the innermost loop. Only such a one hands on all its variables.
        self._is_unrolled = False

    def _set(self, variables: Variables) -> None:
        self._locals |= variables
        for name, value in variables.items():
            self._names[name] = value
            if isinstance(value, Lost):
                del self._names[name]

    def _check_thawed(self, holder: object) -> None:
        if any(holder is each for each in current().frozen):
            raise TypeError(
                f"a run-time loop or branch cannot change a {type(holder).__name__} from outside "
                "it; use a variable for each value, or loop over unroll(...)"
            )

    @contextlib.contextmanager
    def _region(self) -> Iterator[None]:
        saved, frozen = dict(self._locals), current().frozen
        reached = [*saved.values(), *(self._names.get(name) for name in self._outside)]
        current().frozen = [*frozen, *_containers(reached)]
        yield
        current().frozen = frozen
        self._set(saved)

    @contextlib.contextmanager
    def _within_loop(self, is_unrolled: bool) -> Iterator[None]:
        outer, self._is_unrolled = self._is_unrolled, is_unrolled
        yield
        self._is_unrolled = outer

    def _when(self, condition: Any, yes: _Step, no: _Step) -> None:
        if not isinstance(condition := truth(condition), Scalar):
            return yes() if condition else no()
        jumps: list[Index] = []

        def arm(step: _Step) -> Variables:
            with self._region():
                step()
                jumps.append(self._locals[JUMP])
                is_gone = bounds(jumps[-1])[0] >= (RETURN if self._is_unrolled else CONTINUE)
                return {
                    name: UNSET if is_gone and isinstance(value, Lost) and name != RESULT else value
                    for name, value in self._locals.items()
                }

        ends = _control.branch(condition, [functools.partial(arm, step) for step in (yes, no)])
        return self._set(ends | {JUMP: _one_of(ends[JUMP], jumps)})

    def _unless_left(self, step: _Step) -> None:
        jump = self._locals[JUMP]

        def go_on() -> None:
            self._set({JUMP: 0, RESULT: UNSET})
            step()

        taken = [max(end, CONTINUE) for end in bounds(jump)]
        self._when(jump == 0, go_on, lambda: self._set({JUMP: _one_of(jump, taken)}))

    def _land(self, farthest: int) -> None:
        """Ends the jumps that go no farther than here."""
        jump = self._locals[JUMP]
        ends = jump <= farthest
        if ends is not False:
            self._set({JUMP: 0 if ends is True else _one_of(select(ends, 0, jump), [0, jump])})

    def _loop(
        self,
        over: _grid.Range,
        assigned: Sequence[str],
        trip: Callable[[Any], None],
        deal: Deal | None = None,
    ) -> None:
        jumps: list[Index] = [0]

        def body(counter: Any, inside: Variables) -> tuple[Variables, Any, Variables]:
            with self._region(), self._within_loop(is_unrolled=False):
                self._set(inside)
                trip(counter)
                jumps.append(self._locals[JUMP])
                last = {name: self._locals[name] for name in (JUMP, RESULT)}
                return {name: self._locals[name] for name in assigned}, jumps[-1] > 0, last

        accesses = current().accesses
        earlier = len(accesses)
        ends = _control.loop(over, self._locals, assigned, body, deal)
        self._set(ends | {JUMP: _one_of(ends[JUMP], jumps)})
        if any(same(trips, 0) for trips in deal.trips) if deal else over.is_empty():
            accesses[earlier:] = [each for each in accesses[earlier:] if not each.writes]

    def _deal(
        self, blocks: _grid.Blocks, assigned: Sequence[str], trip: Callable[[Any], None]
    ) -> None:
        if current().is_dealt:
            raise TypeError(
                "this block has only its share of the outer loop, so blocks() cannot nest; "
                "give one blocks() both ranges"
            )
        deal = Deal([each.trips() for each in blocks.ranges], blocks.is_independent)

        def dealt(counter: Any) -> None:
            point: list[Any] = []
            for each, trips in zip(blocks.ranges[::-1], deal.trips[::-1], strict=True):
                count = combine("max", trips, 1)
                digit = counter % count
                deal.digits.insert(0, digit._value)
                point.insert(0, each.start + digit * each.step)
                counter = counter // count
            trip(point[0] if len(point) == 1 else point)

        current().is_dealt = True
        self._loop(_grid.own_share(math.prod(deal.trips)), assigned, dealt, deal)
        current().is_dealt = False
