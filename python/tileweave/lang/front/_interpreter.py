"""Runs a kernel's Python once. What depends on run-time values becomes IR, and the rest is done."""

import ast
import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tileweave import ir
from tileweave.lang.front import _source
from tileweave.lang.front._builtins import BUILTINS
from tileweave.lang.front._paths import BREAK, CONTINUE, ENDED, JUMP, RESULT, RETURN, Paths
from tileweave.lang.ops import _advice, _control, _grid, _memory
from tileweave.lang.ops._communication import Signals
from tileweave.lang.ops._control import UNSET, Lost, Variables
from tileweave.lang.ops._scalars import Scalar, bounds, is_number, lower, require, same
from tileweave.lang.ops._trace import KernelError, Symbolic, current, described
from tileweave.lang.ops._values import Tensor, Tile, truth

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
_MUTATORS = re.compile(
    "add|append|clear|discard|extend|fill|insert|pop.*|put|remove|reverse|setdefault|sort|.*update"
)


class Frame(Paths):
    """One call of a kernel or of a helper."""

    key = np.s_

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self._file = function.__code__.co_filename
        self._names[_source.HOOK] = self

    def run(self, definition: ast.FunctionDef, arguments: Variables) -> Any:
        trace = current()
        if trace.depth > _MAX_DEPTH:
            raise RecursionError(
                f"calls nest more than {_MAX_DEPTH} deep; helpers are inlined, so only constants "
                "can end a recursion"
            )
        unassigned = dict.fromkeys(
            _source.assignments(definition.body), Lost("is used before it is assigned")
        )
        self._set(unassigned | arguments | {JUMP: 0, RESULT: UNSET})
        location = trace.builder.location
        trace.depth += 1
        try:
            self._block(definition.body)
            self._unless_left(lambda: self._set({RESULT: None}))
        finally:
            trace.builder.location = location
            trace.depth -= 1
        if isinstance(self._locals[RESULT], Lost):
            raise TypeError(
                f"{definition.name} returns at run time, so all its paths must return the same: "
                "nothing, a number, a tile, or a tuple of those"
            )
        return self._locals[RESULT]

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
        for index, statement in enumerate(body):
            if not same(self._locals[JUMP], 0):
                return self._unless_left(functools.partial(self._block, body[index:]))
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
                    text = ast.unparse(statement).splitlines()[0]
                    raise TypeError(f"a kernel cannot hold `{text}`; do that outside it")
                handler(statement)
            except KernelError:
                raise
            except Exception as error:
                message = described(_advice.explained(error))
                raise KernelError("{}:{}:{}: error: {}".format(*at, message)) from error
        return None

    # Statements, by the names of their nodes.

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        self._evaluate(node.value)

    def _return(self, node: ast.Return) -> None:
        self._set({RESULT: node.value and self._evaluate(node.value), JUMP: RETURN})

    def _break(self, node: ast.Break | ast.Continue) -> None:
        self._set({JUMP: BREAK if isinstance(node, ast.Break) else CONTINUE})

    _continue = _break

    def _raise(self, node: ast.Raise) -> None:
        if current().scope != current().prologue._scope or node.exc is None:
            raise TypeError("`raise` works only at compile time; for run time, use `assert`")
        raise self._evaluate(node.exc)

    def _assert(self, node: ast.Assert) -> None:
        message = self._evaluate(node.msg) if node.msg else f"`{ast.unparse(node.test)}` is false"
        require(truth(self._evaluate(node.test)), str(message))

    def _assign(self, node: ast.Assign) -> None:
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
        new, accesses = (
            _OPERATORS[type(node.op)](old, self._evaluate(node.value)),
            current().accesses,
        )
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
            raise TypeError(f"a kernel cannot assign to `{ast.unparse(target)}`; use a variable")

    def _if(self, node: ast.If) -> None:
        yes, no = (functools.partial(self._block, body) for body in (node.body, node.orelse))
        self._when(self._evaluate(node.test), yes, no)

    def _end_loop(self, node: ast.For | ast.While) -> None:
        def otherwise() -> None:
            self._set({JUMP: 0})
            self._block(node.orelse)

        self._when(
            bool(node.orelse) and self._locals[JUMP] < BREAK, otherwise, lambda: self._land(BREAK)
        )

    def _while(self, node: ast.While) -> None:
        """It runs now, for as long as it is known to go on."""

        def test() -> None:
            self._when(self._evaluate(node.test), lambda: None, lambda: self._set({JUMP: ENDED}))

        def trip(*_: Any) -> None:
            self._block(node.body)
            self._land(CONTINUE)
            self._unless_left(test)

        with self._within_loop(is_unrolled=True):
            test()
            while same(self._locals[JUMP], 0):
                trip()
            forever = _grid.Range(0, (1 << 63) - 1, 1)
            self._unless_left(lambda: self._loop(forever, _source.assignments(node.body), trip))
        if isinstance(node.test, ast.Constant) and node.test.value and not _source.has_break(node):
            self._set({JUMP: RETURN})
        self._end_loop(node)

    def _for(self, node: ast.For) -> None:
        def trip(item: Any) -> None:
            self._bind(node.target, item)
            self._block(node.body)
            self._land(CONTINUE)

        items, assigned = self._evaluate(node.iter), _source.assignments(node.body)
        counters = _source.bound_names(node.target)
        lost = Lost("is the counter of a loop that has ended; copy it to another variable")
        if isinstance(items, _grid.Blocks):
            self._deal(items, assigned, trip)
        elif (over := _grid.as_range(items)) is not None:
            if _source.has_break(node):
                self._set({x: over.start for x in counters if not is_number(self._locals[x])})
                assigned, counters = [*dict.fromkeys(assigned + counters)], []
            self._loop(over, assigned, trip)
        else:
            self._check_thawed(iter(items))
            with self._within_loop(is_unrolled=True):
                for item in items:
                    self._unless_left(functools.partial(trip, item))
                    if bounds(self._locals[JUMP])[0] > 0:
                        break
            return self._end_loop(node)
        self._set(dict.fromkeys(counters, lost))
        return self._end_loop(node)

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
        if function is print:
            return _memory.print_values(*arguments, **keywords)
        for iterator in (each for each in arguments if isinstance(each, Iterator)):
            self._check_thawed(iterator)
        if _MUTATORS.fullmatch(getattr(function, "__name__", "")):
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
        if not isinstance(condition := truth(condition), Scalar):
            return yes() if condition else no()

        def arm(side: Callable[[], Any]) -> Variables:
            with self._region():
                return {"the chosen value": side()}

        (value,) = _control.branch(condition, [lambda: arm(yes), lambda: arm(no)]).values()
        if isinstance(value, Lost):
            raise TypeError("a run-time condition chooses between two numbers, or two tiles")
        return value

    def connect(self, is_and: bool, first: Callable[[], Any], *rest: Callable[[], Any]) -> Any:
        if not rest:
            return first()
        value = truth(first())
        sides = [lambda: self.connect(is_and, *rest), lambda: value]
        return self.choose(value, *(sides if is_and else reversed(sides)))

    @staticmethod
    def invert(value: Any) -> Any:
        """A comparison means the same whether or not its outcome is known at compile time."""
        return not value if isinstance(value, bool) else ~value

    @staticmethod
    def negate(value: Any) -> Any:
        value = truth(value)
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
    if isinstance(value, Tile) and isinstance(source := value._tile().source, ir.Value):
        source.name = name if source.name.endswith("_tile") else source.name or name
    elif isinstance(value, Scalar | Tensor | Signals):
        window = value._words if isinstance(value, Signals) else value
        named = window._value if isinstance(window, Scalar) else window._pointer
        named.name = named.name or name
