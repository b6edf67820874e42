"""Turns a kernel into a program of the pto dialect, for given types and constants."""

from __future__ import annotations

import ast
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tileweave import ir
from tileweave.lang._dtypes import u8
from tileweave.lang._interpreter import Frame
from tileweave.lang._scalars import MAX_EXTENT, Scalar, formula
from tileweave.lang._signature import Signature, Types
from tileweave.lang._tensors import Tensor, dense_strides
from tileweave.lang._trace import CURRENT, Shared, Trace

_MAX_RANKS = 1024

#: How a tensor lies: None without gaps, or else the axis whose stride is 1, or -1.
Layout = int | None


@dataclass(frozen=True)
class Source:
    function: FunctionType
    definition: ast.FunctionDef
    signature: Signature
    collective: bool

    def identity(self, *facts: object) -> int:
        """Equal in processes that have the same code and facts, whatever their addresses."""
        text = re.sub(r" at 0x[0-9a-f]+", "", ast.dump(self.definition) + repr(facts))
        return zlib.crc32(text.encode())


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


def trace(
    source: Source,
    target: str,
    dtypes: Types,
    constants: Mapping[str, Any],
    layouts: Sequence[Layout] = (),
) -> Program:
    """The target is "cpu", "a3" or "a5". A CPU takes all that A5 does."""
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
    parameters |= {
        name: "f32" if signature.scalars.get(name) is float else "index" for name in words
    }
    builder = ir.Builder("a5" if target == "cpu" else target)
    builder.location = ir.Location(source.function.__code__.co_filename, source.definition.lineno)
    body = builder.function(signature.name, parameters)
    with builder.at(body) as arguments:
        state = Trace(builder, target == "cpu", builder.gap())
        token = CURRENT.set(state)
        try:
            values = dict(constants)
            for name, argument in zip(words, arguments[len(dtypes) :], strict=True):
                values[name] = Scalar(argument, formula=name if argument.type == "index" else None)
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
    return Program(builder, body, words, state.tensors, state.signals, state.agreed, shapes)
