"""Turns a kernel into a program of the tile dialect, for given types and constants."""

import ast
import functools
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tileweave import ir
from tileweave.lang.front import _blocks, _overlaps, _source
from tileweave.lang.front._flow import Flow
from tileweave.lang.front._interpreter import Frame
from tileweave.lang.front._reads import Reads
from tileweave.lang.front._signature import Signature, Types
from tileweave.lang.ops._control import make_while
from tileweave.lang.ops._dtypes import packed, u8
from tileweave.lang.ops._products import Weight
from tileweave.lang.ops._scalars import MAX_EXTENT, Scalar, formula, same
from tileweave.lang.ops._slices import dense_strides
from tileweave.lang.ops._trace import CURRENT, STOPS, KernelError, Shared, Trace
from tileweave.lang.ops._values import Tensor

_MAX_RANKS = 1024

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
    """It takes the tensors, the `words`, the symmetric tensors and the signals."""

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

    def text(self) -> str:
        """For what is to run as it is."""
        if self.sharing.race:
            raise _blocks.RaceError(self.sharing.race)
        return str(self.builder)


def _refuse_unwritten(source: Source, state: Trace, values: Mapping[str, Any]) -> None:
    """An output that the caller must give may be left as it is, unless that is plainly a slip."""
    written = {access.tensor for access in state.accesses if access.writes}
    used = {access.tensor for access in state.accesses}
    rebound = _source.assignments(source.definition.body)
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
    if not reads or any(op.name == "tile.wait" for op in flow.around):
        return
    algebra = _overlaps.algebra_of(state, flow, extents)
    stores = [
        each for each in state.accesses if each.writes and not each.is_update and not each.combine
    ]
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
    source: Source, dtypes: Types, constants: Mapping[str, Any], layouts: Sequence[Layout] = ()
) -> Program:
    signature, layouts = source.signature, layouts or [None] * len(dtypes)
    strides = [
        f"{spec.name}.{axis}"
        for spec, unit in zip(signature.tensors, layouts, strict=True)
        for axis in range(len(spec.extents))
        if unit is not None and axis != unit
    ]
    words = [*signature.scalars, *signature.sizes, *strides, *["rank", "ranks"] * source.collective]
    parameters = {
        spec.name: (dtype or u8)._memory
        for spec, dtype in zip(signature.tensors, dtypes, strict=True)
    }
    parameters |= {
        name: "f64" if signature.scalars.get(name) is float else "index" for name in words
    }
    builder = ir.Builder(None)
    builder.location = ir.Location(source.function.__code__.co_filename, source.definition.lineno)
    body = builder.function(signature.name, parameters)
    if source.collective:
        next(builder._module._operations()).attributes["tile.collective"] = builder._unit(True)
    with _source.PARSING, builder.at(body):
        state = Trace(builder, builder.gap(), builder.gap())
        token = CURRENT.set(state)
        try:
            values = _parameters(signature, dtypes, layouts, constants, body.arguments)
            state.place = (values["rank"], values["ranks"]) if source.collective else None
            sharing = _run(source, state, body, values, words)
        finally:
            CURRENT.reset(token)
    tensors = [values[spec.name] for spec in signature.tensors]
    shapes = [["0"] if x is None else [str(formula(extent)) for extent in x.shape] for x in tensors]
    return Program(
        builder, body, words, state.tensors, state.signals, state.agreed, shapes, sharing
    )


def _parameters(
    signature: Signature,
    dtypes: Types,
    layouts: Sequence[Layout],
    constants: Mapping[str, Any],
    arguments: Sequence[ir.Value],
) -> dict[str, Any]:
    values = dict(constants)
    for argument in arguments[len(dtypes) :]:
        name = argument.name
        values[name] = number = Scalar(argument, formula=name if argument.type == "index" else None)
        if name in (*signature.sizes, "rank", "ranks"):
            number._least = int(name == "ranks")
            number._most = MAX_EXTENT if name in signature.sizes else _MAX_RANKS
    for spec, dtype, unit, pointer in zip(
        signature.tensors, dtypes, layouts, arguments, strict=False
    ):
        if dtype is None:
            values[spec.name] = None
            continue
        shape, role = spec.shape(values), "input" if spec in signature.inputs else "output"
        for extent in (each for each in shape if isinstance(each, Scalar)):
            extent._least = max(extent._least, 0)
        given = [values.get(f"{spec.name}.{axis}", 1) for axis in range(len(shape))]
        steps = dense_strides(shape) if unit is None else given
        kind: Any = Weight if dtype is packed else functools.partial(Tensor, dtype=dtype, role=role)
        values[spec.name] = kind(pointer, shape=shape, strides=steps)
    return values


def _run(
    source: Source, state: Trace, body: ir.Block, values: Mapping[str, Any], words: Sequence[str]
) -> _blocks.Sharing:
    signature = source.signature
    given = {name: values[name] for name in (*signature.positional, *signature.constants)}
    if Frame(source.function).run(source.definition, given) is not None:
        raise TypeError(
            f"{signature.name} returns a value, but a kernel writes its results to its outputs"
        )
    body.arguments += [each.pointer for each in state.tensors + state.signals]
    _refuse_unwritten(source, state, values)
    extents = [values[name]._value for name in words if values[name]._least >= 0]
    flow = Flow(body)
    state.accesses = [x for x in state.accesses if flow.live.issuperset(x.op.results)]
    fresh = [values[spec.name]._pointer for spec in signature.outputs if not spec.is_updated]
    _refuse_undefined(state, flow, extents, fresh)
    sharing = _blocks.settle(state, body, flow, extents)
    for loop in (op for op in flow.around if STOPS in op.attributes):
        make_while(loop)
    return sharing
