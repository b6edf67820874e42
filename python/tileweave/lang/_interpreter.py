"""Runs a kernel's Python once. What depends on run-time values becomes IR, and the rest is done."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tileweave import ir
from tileweave.lang import _advice, _control, _functions, _products, _source
from tileweave.lang._builtins import BUILTINS
from tileweave.lang._communication import Signals
from tileweave.lang._control import Lost, Variables
from tileweave.lang._scalars import Scalar, lower, require, same
from tileweave.lang._tensors import Tensor
from tileweave.lang._trace import Deal, KernelError, Symbolic, current
from tileweave.lang._values import Tile

_MAX_DEPTH = 40
_MAX_STATEMENTS = 200_000
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.iadd,
    ast.Sub: operator.isub,
    ast.Mult: operator.imul,
    ast.Div: operator.itruediv,
    ast.FloorDiv: operator.ifloordiv,
    ast.Mod: operator.imod,
    ast.Pow: operator.ipow,
    ast.MatMult: operator.imatmul,
    ast.BitAnd: operator.iand,
    ast.BitOr: operator.ior,
    ast.BitXor: operator.ixor,
    ast.LShift: operator.ilshift,
    ast.RShift: operator.irshift,
}
_MUTATORS = {
    "add",
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
}


class _Jump(Exception):  # noqa: N818
    """A return, a break or a continue."""

    def __init__(self, kind: type, value: Any = None) -> None:
        self.kind, self.value = kind, value


def _containers(values: Iterable[Any]) -> list[object]:
    """The lists, sets, dicts and arrays that can be reached from the values."""
    seen: dict[int, object] = {}
    work = list(values)
    while work:
        value = work.pop()
        if id(value) in seen or isinstance(value, Symbolic | ModuleType | Frame) or callable(value):
            continue
        seen[id(value)] = value
        if isinstance(value, list | tuple | set | dict):
            work += value.values() if isinstance(value, dict) else value
        elif not type(value).__module__.startswith(("torch", "tileweave")):
            work += getattr(value, "__dict__", {}).values()
    return [each for each in seen.values() if isinstance(each, list | set | dict | np.ndarray)]


class Frame:
    """One call of a kernel or of a helper."""

    key = np.s_

    def __init__(self, function: FunctionType) -> None:
        self._file = function.__code__.co_filename
        self._names: Variables = {**function.__globals__, _source.HOOK: self}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):
                self._names[name] = cell.cell_contents
        self._locals: dict[str, Any] = {}
        self._outside = (*function.__code__.co_names, *function.__code__.co_freevars)

    def run(self, definition: ast.FunctionDef, arguments: Variables) -> Any:
        trace = current()
        if trace.depth > _MAX_DEPTH:
            raise RecursionError(
                f"calls nest more than {_MAX_DEPTH} deep; helpers are inlined, so only constants "
                "can end a recursion"
            )
        self._set(
            {
                name: Lost("is used before it is assigned")
                for name in _source.assignments(definition.body)[0]
            }
            | arguments
        )
        location = trace.builder.location
        trace.depth += 1
        try:
            self._block(definition.body)
        except _Jump as jump:
            return jump.value
        finally:
            trace.builder.location = location
            trace.depth -= 1
        return None

    def _set(self, variables: Variables) -> None:
        self._locals |= variables
        for name, value in variables.items():
            self._names[name] = value
            if isinstance(value, Lost):
                del self._names[name]

    def _evaluate(self, node: ast.expr) -> Any:
        for each in ast.walk(node):
            # A variable without a value must not give way to a builtin of its name.
            if (
                isinstance(each, ast.Name)
                and isinstance(lost := self._locals.get(each.id), Lost)
                and each.id not in _source.bound_names(node)
            ):
                raise NameError(f"{each.id} {lost.reason}")
        return eval(_source.compiled(node, self._file), self._names)

    def _block(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            at = current().builder.location = ir.Location(
                self._file, statement.lineno, statement.col_offset + 1
            )
            try:
                if next(current().statements) > _MAX_STATEMENTS:
                    raise RecursionError(
                        f"more than {_MAX_STATEMENTS} statements have run at compile time"
                    )
                handler = getattr(self, f"_{type(statement).__name__.lower()}", None)
                if handler is None:
                    raise TypeError(
                        f"a kernel cannot hold `{ast.unparse(statement).splitlines()[0]}`"
                    )
                handler(statement)
            except (_Jump, KernelError):
                raise
            except Exception as error:
                message = _advice.explained(error)
                raise KernelError("{}:{}:{}: error: {}".format(*at, message)) from error

    # Statements, by the names of their nodes.

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self._evaluate(node.value)

    def _return(self, node: ast.Return) -> None:
        raise _Jump(ast.Return, node.value and self._evaluate(node.value))

    def _break(self, node: ast.Break | ast.Continue) -> None:
        raise _Jump(type(node))

    _continue = _break

    def _raise(self, node: ast.Raise) -> None:
        if current().scope != current().prologue._scope or node.exc is None:
            raise TypeError("`raise` works only at compile time; for run time, use `assert`")
        raise self._evaluate(node.exc)

    def _assert(self, node: ast.Assert) -> None:
        message = self._evaluate(node.msg) if node.msg else f"`{ast.unparse(node.test)}` is false"
        require(self._evaluate(node.test), str(message))

    def _assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        if (
            isinstance(first, ast.Name)
            and isinstance(node.value, ast.BinOp)
            and _source.adds_product(node, first.id)
        ):
            value = _products.accumulate(self._evaluate(first), self._evaluate(node.value.right))
        else:
            value = self._evaluate(node.value)
        for target in node.targets:
            self._bind(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self._bind(node.target, self._evaluate(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        old = self._evaluate(node.target)
        if isinstance(node.target, ast.Name) and isinstance(old, Tensor):
            raise TypeError(
                f"{node.target.id} is a window: write `{node.target.id}[...]` to change the "
                "tensor, or load() it first to change only the variable"
            )
        self._check_thawed(old)
        sums = isinstance(node.target, ast.Name) and _source.adds_product(node, node.target.id)
        apply = _products.accumulate if sums else _OPERATORS[type(node.op)]
        new, accesses = apply(old, self._evaluate(node.value)), current().accesses
        known = len(accesses)
        self._bind(node.target, new)
        accesses[known:] = [replace(each, is_update=True) for each in accesses[known:]]

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            _give_name(value, target.id)
            self._set({target.id: value})
        elif isinstance(target, ast.Tuple | ast.List):
            values = list(value)
            if len(values) != len(target.elts):
                raise ValueError(f"there are {len(values)} values for {len(target.elts)} variables")
            for element, each in zip(target.elts, values, strict=True):
                self._bind(element, each)
        elif isinstance(target, ast.Subscript):
            holder = self._evaluate(target.value)
            if not isinstance(holder, Tensor | list | dict):
                raise TypeError(f"{holder!r} cannot be changed; only tensors, lists and dicts can")
            self._check_thawed(holder)
            holder[self._evaluate(_source.key_of(target))] = value
        else:
            raise TypeError(f"a kernel cannot assign to `{ast.unparse(target)}`")

    def _check_thawed(self, holder: object) -> None:
        if any(holder is each for each in current().frozen):
            raise TypeError(
                f"a run-time loop or branch cannot change a {type(holder).__name__} from outside "
                "it; use a variable for each value, or loop over unroll(...)"
            )

    @contextlib.contextmanager
    def _region(self) -> Iterator[None]:
        saved, frozen = dict(self._locals), current().frozen
        current().frozen = [
            *frozen,
            *_containers([*saved.values(), *(self._names.get(name) for name in self._outside)]),
        ]
        try:
            yield
        except _Jump as jump:
            raise TypeError(
                f"`{jump.kind.__name__.lower()}` cannot leave a run-time loop or branch"
            ) from None
        current().frozen = frozen
        self._set(saved)

    def _if(self, node: ast.If) -> None:
        condition = self._evaluate(node.test)
        if not isinstance(condition, Scalar):
            return self._block(node.body if condition else node.orelse)
        assigned, summed = _source.assignments([node])

        def arm(body: Sequence[ast.stmt], inside: Variables) -> Variables:
            with self._region():
                self._set(inside)
                self._block(body)
                return {name: self._locals[name] for name in assigned}

        arms = [functools.partial(arm, body) for body in (node.body, node.orelse)]
        return self._set(_control.branch(condition, self._locals, summed, arms))

    def _repeat(self, node: ast.For | ast.While, items: Iterator[Any]) -> None:
        for item in items:
            if isinstance(node, ast.For):
                self._bind(node.target, item)
            try:
                self._block(node.body)
            except _Jump as jump:
                if jump.kind is ast.Return:
                    raise
                if jump.kind is ast.Break:
                    return
        self._block(node.orelse)

    def _while(self, node: ast.While) -> None:
        def holds() -> bool:
            condition = self._evaluate(node.test)
            if isinstance(condition, Scalar):
                raise TypeError(
                    "the condition of `while` must be a constant; at run time, loop over a range"
                )
            return bool(condition)

        self._repeat(node, iter(holds, False))

    def _for(self, node: ast.For) -> None:
        items = self._evaluate(node.iter)
        over, ranges, deal = _functions.as_range(items), [], None
        if isinstance(items, _functions.Blocks):
            if current().is_dealt:
                raise TypeError(
                    "this block has only its share of the outer loop, so blocks() cannot nest; "
                    "give one blocks() both ranges"
                )
            ranges = [(each, each.trips()) for each in items.ranges]
            deal = Deal([trips for _, trips in ranges], items.is_independent)
            over = _functions.own_share(functools.reduce(operator.mul, deal.trips))
        if over is None:
            return self._repeat(node, iter(items))
        assigned, summed = _source.assignments(node.body)
        targets = _source.bound_names(node.target)

        def body(counter: Any, inside: Variables) -> Variables:
            point: list[Any] = []
            for each, trips in reversed(ranges):
                count = _functions.maximum(trips, 1)
                digit = counter % count
                current().deals[-1].digits.insert(0, digit._value)
                point.insert(0, each.start + digit * each.step)
                counter = counter // count
            with self._region():
                self._set(inside)
                self._bind(
                    node.target, counter if not point else point[0] if len(point) == 1 else point
                )
                self._block(node.body)
                return {name: self._locals[name] for name in assigned}

        was_dealt, current().is_dealt = current().is_dealt, current().is_dealt or bool(ranges)
        earlier = len(current().accesses)
        self._set(_control.loop(over, self._locals, assigned, summed, body, deal))
        if any(same(trips, 0) for trips in deal.trips) if deal else over.is_empty():
            current().accesses[earlier:] = [x for x in current().accesses[earlier:] if not x.writes]
        current().is_dealt = was_dealt
        self._set(
            {name: Lost("is the counter of a run-time loop that has ended") for name in targets}
        )
        return self._block(node.orelse)

    def _functiondef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise TypeError("a function within a kernel cannot have decorators")
        header = self._evaluate(
            ast.Lambda(_source.without_annotations(node.args), ast.Constant(None))
        )

        def helper(*arguments: Any, **keywords: Any) -> Any:
            frame = Frame(header)
            frame._file = self._file
            frame._set(self._locals)
            return frame.run(node, _bound(header, arguments, keywords))

        self._set({node.name: helper})

    # What rewritten expressions call.

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, MethodType) and not isinstance(function.__self__, Symbolic):
            function, arguments = function.__func__, (function.__self__, *arguments)
        symbolic = any(isinstance(each, Symbolic) for each in (*arguments, *keywords.values()))
        if symbolic and any(function is builtin for builtin in BUILTINS):
            return BUILTINS[function](*arguments, **keywords)
        if symbolic and isinstance(function, np.ufunc):
            raise TypeError(
                f"NumPy's {function.__name__}() cannot take run-time values; "
                + _advice.for_name(function.__name__)
            )
        if function is globals or function is locals:
            raise TypeError(f"a kernel cannot use {function.__name__}(); name the variable itself")
        if function is print and symbolic:
            raise TypeError("print() runs at compile time, when run-time values do not exist yet")
        if function is next and current().scope != current().prologue._scope:
            raise TypeError(
                "next() runs once, at compile time, so it cannot stand in a run-time loop or branch"
            )
        if getattr(function, "__name__", "") in _MUTATORS:
            self._check_thawed(getattr(function, "__self__", None))
        definition = _source.definition_of(function) if _is_helper(function) else None
        if definition is None:
            return function(*arguments, **keywords)
        at = current().builder.location
        try:
            return Frame(function).run(definition, _bound(function, arguments, keywords))
        except KernelError as error:
            raise KernelError(
                "{}\n{}:{}:{}: note: called from here".format(error, *at or ("", 0, 0))
            ) from error.__cause__

    def choose(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        if not isinstance(condition, Scalar):
            return yes() if condition else no()

        def arm(side: Callable[[], Any], _: Variables) -> Variables:
            with self._region():
                return {"value": side()}

        value = _control.branch(
            condition, {}, [], [functools.partial(arm, side) for side in (yes, no)]
        )["value"]
        if isinstance(value, Lost):
            raise TypeError("a run-time condition chooses between two numbers, or two tiles")
        return value

    def connect(self, is_and: bool, first: Callable[[], Any], *rest: Callable[[], Any]) -> Any:
        value = first()
        if not rest:
            return value
        sides = [lambda: self.connect(is_and, *rest), lambda: value]
        return self.choose(value, *(sides if is_and else reversed(sides)))

    @staticmethod
    def invert(value: Any) -> Any:
        """A comparison means the same whether or not its outcome is known at compile time."""
        return not value if isinstance(value, bool) else ~value

    @staticmethod
    def negate(value: Any) -> Any:
        return ~Scalar(lower(value, "i1")) if isinstance(value, Scalar) else not value


def _is_helper(function: Any) -> bool:
    """Other functions run as they are. They can compute with tiles, but not branch at run time."""
    if not isinstance(function, FunctionType) or inspect.isgeneratorfunction(function):
        return False
    package = function.__module__ or ""
    return (
        not package.startswith(("tileweave.lang", "numpy", "torch"))
        and package.split(".")[0] not in sys.stdlib_module_names
    )


def _bound(function: FunctionType, arguments: Sequence[Any], keywords: Variables) -> Variables:
    bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _give_name(value: Any, name: str) -> None:
    if isinstance(value, Tile):
        value._call(name)
    elif isinstance(value, Scalar | Tensor | Signals):
        window = value._words if isinstance(value, Signals) else value
        named = window._value if isinstance(window, Scalar) else window._pointer
        named.name = named.name or name
