"""Turns a kernel into a program of the pto dialect, for given types and constants."""

from __future__ import annotations

import ast
import itertools
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tileweave import ir
from tileweave.lang import _blocks, _overlaps, _source
from tileweave.lang._dtypes import u8
from tileweave.lang._flow import Flow
from tileweave.lang._interpreter import Frame
from tileweave.lang._origins import Origin
from tileweave.lang._reads import Reads
from tileweave.lang._scalars import MAX_EXTENT, Scalar, formula, of_kind, same
from tileweave.lang._signature import Signature, Types
from tileweave.lang._slices import dense_strides
from tileweave.lang._tensors import Tensor
from tileweave.lang._trace import CURRENT, KernelError, Shared, Trace

_MAX_RANKS = 1024
#: The target for simulating what a CPU runs: one core with room for any tile.
ROOMY = "roomy"

#: How a tensor lies: None without gaps, or else the axis whose stride is 1, or -1.
Layout = int | None


@dataclass(frozen=True)
class Source:
    function: FunctionType
    definition: ast.FunctionDef
    signature: Signature
    collective: bool

    def reads(self, constants: Mapping[str, Any]) -> Reads:
        return Reads(self.function, *constants.values())


def identity(reads: Reads, *facts: object) -> int:
    """Equal in processes that have the same code and facts, whatever their addresses."""
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(facts))
    return zlib.crc32(text.encode(), reads.code)


@dataclass(frozen=True)
class Program:
    """It takes the tensors, the `words`, the symmetric tensors, the signals and the context."""

    builder: ir.Builder
    body: ir.Block
    #: The names of the scalars: parameters, extents, strides such as `a.1`, `rank` and `ranks`.
    words: list[str]
    tensors: list[Shared]
    signals: list[Shared]
    agreed: list[Shared]
    #: For each tensor, the formulas of its extents.
    shapes: list[list[str]]
    sharing: _blocks.Sharing
    #: The last of the words, which an NPU's host computes in double, with their recipes.
    derived: dict[str, str]
    #: The float arguments that must not be rounded to FP32 first.
    delicate: set[str]

    def text(self) -> str:
        """For what is to run as it is."""
        if self.sharing.race:
            raise _blocks.RaceError(self.sharing.race)
        return str(self.builder)

    def notes(self) -> str:
        """Comments for the host."""
        return "".join(
            f"// The host computes {name} in double: {recipe}\n"
            for name, recipe in self.derived.items()
        )


def _take_derived(state: Trace, body: ir.Block, flow: Flow, words: list[str]) -> dict[str, str]:
    """Turns the stand-ins that are needed into arguments."""
    needed = [value for value in state.derived if value in flow.live]
    names = (f"derived{index}" for index in itertools.count() if f"derived{index}" not in words)
    for value in needed:
        state.prologue._items.remove(flow.makers[value] or body)
        value.name, value._scope, value._position = next(names), body._scope, body._position
    at = len(body.arguments) - len(state.tensors + state.signals) - bool(state.place)
    body.arguments[at:at] = needed
    return {value.name: state.derived[value] for value in needed}


def _refuse_unwritten(source: Source, state: Trace, values: Mapping[str, Any]) -> None:
    """An output that the caller must give may be left as it is, unless that is plainly a slip."""
    written = {access.tensor for access in state.accesses if access.writes}
    used = {access.tensor for access in state.accesses}
    rebound = _source.assignments(source.definition.body)[0]
    named = {node.id for node in ast.walk(source.definition) if isinstance(node, ast.Name)}
    for spec in source.signature.outputs:
        tensor = values[spec.name]
        if tensor._pointer in written or any(same(extent, 0) for extent in tensor.shape):
            continue
        is_rebound = spec.name in rebound
        is_slip = tensor._pointer not in used if is_rebound else not used and spec.name not in named
        if is_slip or not spec.is_updated:
            raise KernelError(
                "{}:{}:{}: error: ".format(*state.builder.location or ("", 0, 0))
                + f"the output {spec.name} is never written"
                + f": `{spec.name} = ...` changes only the variable" * is_rebound
                + f". Store to it, as in `{spec.name}[...] = ...`"
            )


def _refuse_undefined(
    state: Trace, flow: Flow, extents: Sequence[ir.Value], fresh: Sequence[ir.Value]
) -> None:
    """The outputs without `!` start undefined."""
    reads = [each for each in state.accesses if each.tensor in fresh and not each.writes]
    # After a wait, a block may see what another writes further down.
    if not reads or any(op.name == "pto.comm.twait" for op in flow.around):
        return
    algebra = _overlaps.algebra_of(state, flow, extents)
    stores = [each for each in state.accesses if each.writes and not each.is_update]
    for read in reads:
        if not any(
            store.tensor is read.tensor and _overlaps.may_precede(algebra, store, read, state.deals)
            for store in stores
        ):
            raise KernelError(
                "{}:{}:{}: error: ".format(*read.op.location or ("", 0, 0))
                + f"this reads elements of {read.name} before any store to them, but an output "
                "starts undefined. To keep what the caller passes, end its shape in `!`"
            )


def trace(
    source: Source,
    target: str,
    dtypes: Types,
    constants: Mapping[str, Any],
    layouts: Sequence[Layout] = (),
) -> Program:
    """The target is "cpu", "a3" or "a5", or ROOMY. A CPU takes all that A5 does."""
    with _source.PARSING:
        return _trace(source, target, dtypes, constants, layouts)


def _trace(
    source: Source,
    target: str,
    dtypes: Types,
    constants: Mapping[str, Any],
    layouts: Sequence[Layout],
) -> Program:
    signature = source.signature
    layouts = layouts or [None] * len(dtypes)
    strides = [
        f"{spec.name}.{axis}"
        for spec, unit in zip(signature.tensors, layouts, strict=True)
        for axis in range(len(spec.extents))
        if unit is not None and axis != unit
    ]
    words = [*signature.scalars, *signature.sizes, *strides, *["rank", "ranks"] * source.collective]
    parameters = {
        spec.name: f"!pto.ptr<{(dtype or u8)._pto}>"
        for spec, dtype in zip(signature.tensors, dtypes, strict=True)
    }
    for_cpu = target in ("cpu", ROOMY)
    parameters |= {
        name: ("f64" if for_cpu else "f32") if signature.scalars.get(name) is float else "index"
        for name in words
    }
    builder = ir.Builder("a5" if for_cpu else target)
    builder._is_roomy = target == ROOMY
    builder.location = ir.Location(source.function.__code__.co_filename, source.definition.lineno)
    body = builder.function(signature.name, parameters, distinct=True)
    with builder.at(body) as arguments:
        state = Trace(builder, for_cpu, builder.gap(), builder.gap())
        token = CURRENT.set(state)
        try:
            values = dict(constants)
            for name, argument in zip(words, arguments[len(dtypes) :], strict=True):
                values[name] = Scalar(argument, formula=name if argument.type == "index" else None)
                if argument.type != "index":
                    values[name] = of_kind(argument, "f64", Origin(frozenset([name]), name))
                if name in (*signature.sizes, "rank", "ranks"):
                    values[name]._least, values[name]._most = (
                        int(name == "ranks"),
                        MAX_EXTENT if name in signature.sizes else _MAX_RANKS,
                    )
            context = ir.Value("!pto.ptr<i64>", "context")
            if source.collective:
                state.place = values["rank"], values["ranks"], context
            shapes = []
            for spec, dtype, unit, pointer in zip(
                signature.tensors, dtypes, layouts, arguments, strict=False
            ):
                if dtype is None:
                    values[spec.name] = None
                    shapes.append(["0"])
                    continue
                shape = spec.shape(values)
                for extent in (each for each in shape if isinstance(each, Scalar)):
                    extent._least = max(extent._least, 0)
                steps = (
                    dense_strides(shape)
                    if unit is None
                    else [values.get(f"{spec.name}.{axis}", 1) for axis in range(len(shape))]
                )
                values[spec.name] = Tensor(
                    pointer, dtype, shape, steps, "input" if spec in signature.inputs else "output"
                )
                shapes.append([str(formula(extent)) for extent in shape])
            names = (*signature.positional, *signature.constants)
            if (
                Frame(source.function).run(
                    source.definition, {name: values[name] for name in names}
                )
                is not None
            ):
                raise TypeError(
                    f"{signature.name} returns a value, but a kernel writes its results to its "
                    "outputs"
                )
        finally:
            CURRENT.reset(token)
    body.arguments += [
        *(each.pointer for each in state.tensors + state.signals),
        *[context] * source.collective,
    ]
    _refuse_unwritten(source, state, values)
    extents = [values[name]._value for name in words if values[name]._least >= 0]
    flow = Flow(body)
    fresh = [values[spec.name]._pointer for spec in signature.outputs if not spec.is_updated]
    _refuse_undefined(state, flow, extents, fresh)
    derived = _take_derived(state, body, flow, words)
    sharing = _blocks.settle(state, body, Flow(body) if derived else flow, extents)
    return Program(
        builder,
        body,
        [*words, *derived],
        state.tensors,
        state.signals,
        state.agreed,
        shapes,
        sharing,
        derived,
        state.delicate,
    )
