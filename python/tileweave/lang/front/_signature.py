"""A kernel's parameters, and the shapes that its signature gives its tensors."""

from __future__ import annotations

import ast
import inspect
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from tileweave.lang.ops._dtypes import DType, as_dtype, packed
from tileweave.lang.ops._scalars import MAX_EXTENT

#: Of a kernel's tensors. None is for an input that is left out.
Types = tuple[DType | None, ...]

_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)
_NODES = (ast.Expression, ast.BinOp, ast.Name, ast.Load, ast.Constant, *_OPERATORS)
_RESERVED = ("blocks", "group", "rank", "ranks")


@dataclass(frozen=True)
class Extent:
    text: str
    code: CodeType

    @classmethod
    def parse(cls, text: str) -> Extent:
        try:
            nodes = list(ast.walk(ast.parse(text, mode="eval")))
        except SyntaxError:
            nodes = [ast.Pass()]
        if not all(
            isinstance(node, _NODES) and type(getattr(node, "value", 0)) is int for node in nodes
        ):
            raise ValueError(
                f"the extent {text!r} must be names and integers joined by +, -, * and //, "
                "without spaces"
            )
        return cls(text, compile(text, "<signature>", "eval"))

    @property
    def unknown(self) -> tuple[str, str] | None:
        """The name that a tensor's length decides, and what that is multiplied by."""
        match = re.fullmatch(r"(?:(ranks|[1-9]\d*)\*)?([^\W\d]\w*)", self.text)
        return (match[2], match[1] or "1") if match else None

    def value(self, sizes: Mapping[str, Any]) -> Any:
        return eval(self.code, {"__builtins__": {}}, dict(sizes))


@dataclass(frozen=True)
class TensorSpec:
    name: str
    extents: list[Extent]
    dtype: DType | None
    # An input that may be None, and an output that the caller must give.
    is_optional: bool
    is_updated: bool

    def shape(self, sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(extent.value(sizes) for extent in self.extents)

    def __str__(self) -> str:
        return f"[{', '.join(extent.text for extent in self.extents)}]"


def _parse_tensor(name: str, text: str, is_input: bool) -> TensorSpec:
    text, mark = text.strip(), "?" if is_input else "!"
    shape, colon, dtype = text.removesuffix(mark).partition(":")
    extents = [Extent.parse(word) for word in shape.split()]
    fixed = as_dtype(dtype.strip(), f"the type of {name}") if colon else None
    marked = text.endswith(mark)
    return TensorSpec(name, extents, fixed, marked and is_input, marked and not is_input)


class Signature:
    def __init__(self, function: FunctionType, text: str, collective: bool) -> None:
        self.name = function.__name__
        parameters = list(inspect.signature(function).parameters.values())
        sides = [side.split(",") if side.strip() else [] for side in text.split("->")]
        positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        if len(sides) != 2 or not sides[1] or len(sides[0] + sides[1]) > len(positional):
            raise ValueError(
                f"the signature is {text!r}, but must list the shapes of the first parameters of "
                f"{self.name}, as in 'm k, k n -> m n'"
            )
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) or each.name in _RESERVED:
                raise ValueError(f"a kernel cannot have the parameter {each}")
        shapes = [(shape, side is sides[0]) for side in sides for shape in side]
        self.tensors = [_parse_tensor(x.name, *y) for x, y in zip(positional, shapes, strict=False)]
        self.inputs, self.outputs = self.tensors[: len(sides[0])], self.tensors[len(sides[0]) :]
        self.scalars = {
            each.name: self._scalar_type(each) for each in positional[len(self.tensors) :]
        }
        self.constants = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
        self.positional = [each.name for each in positional]
        self.defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        integers = [name for name, kind in self.scalars.items() if kind is int]
        given = {*self.constants, *integers, *["rank", "ranks"] * collective}
        self.given = [*self.inputs, *(spec for spec in self.outputs if spec.is_updated)]
        named = [
            extent.unknown[0] for spec in self.given for extent in spec.extents if extent.unknown
        ]
        #: The extents that the inputs decide, and that the compiled kernel takes as arguments.
        self.sizes = [name for name in dict.fromkeys(named) if name not in given]
        for spec in self.tensors:
            for name in (name for extent in spec.extents for name in extent.code.co_names):
                if (name not in given and name not in named) or (
                    name in self.positional and name not in given
                ):
                    raise ValueError(
                        f"{name}, in the shape of {spec.name}, must be an extent of an input, an "
                        "integer parameter, or with collective=True `rank` or `ranks`"
                    )

    @staticmethod
    def _scalar_type(parameter: inspect.Parameter) -> type:
        is_bare = parameter.annotation is parameter.empty
        hint = type(parameter.default) if is_bare else parameter.annotation
        kind = {"int": int, "float": float}.get(str(getattr(hint, "__name__", hint)))
        if kind is None:
            raise TypeError(
                f"{parameter.name} has no shape in the signature, so it must be an int or a "
                "float; constants go after `*`"
            )
        return kind

    def bind(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> dict[str, Any]:
        """By name. Outputs, and constants that are extents, may be missing."""
        if len(arguments) > len(self.positional):
            raise TypeError(
                f"{self.name} takes at most {len(self.positional)} arguments by position, not "
                f"{len(arguments)}"
            )
        given = dict(zip(self.positional, arguments, strict=False))
        for name in keywords:
            if name in given or (name not in self.positional and name not in self.constants):
                fault = f"was given {name} twice" if name in given else f"has no parameter {name}"
                raise TypeError(f"{self.name} {fault}")
        return {**defaults, **given, **keywords}

    def dtypes(self, given: Sequence[DType | None]) -> Types:
        """An output that has no type of its own takes that of the first input."""
        found: list[DType | None] = []
        for spec, dtype in zip(self.tensors, [*given, *[None] * len(self.tensors)], strict=False):
            if spec.is_optional and dtype is None:
                found.append(None)
                continue
            if dtype and spec.dtype and dtype is not spec.dtype:
                raise TypeError(
                    f"{self.name}: {spec.name} holds {dtype}, but must hold {spec.dtype}"
                )
            first = next((each for each in found if each is not packed), None)
            chosen = dtype or spec.dtype or (first if spec in self.outputs else None)
            if chosen is packed and spec in self.outputs:
                raise TypeError(
                    f"{self.name}: {spec.name} is an output, but a PackedWeight never changes"
                )
            if chosen is None:
                raise TypeError(f"{self.name} needs a type for {spec.name}")
            found.append(chosen)
        return tuple(found)

    def solve(
        self,
        shapes: Sequence[Sequence[int] | None],
        bound: Mapping[str, Any],
        symbolic: tuple[type, ...] = (),
    ) -> dict[str, Any]:
        """Checks the tensors' shapes, and gives the values of all names.

        `symbolic` has further types that may stand for numbers.
        """
        sizes = dict(bound)
        for name, kind in self.scalars.items():
            if not isinstance(
                sizes.get(name), (numbers.Integral if kind is int else numbers.Real, *symbolic)
            ):
                raise TypeError(
                    f"{self.name}: {name} is {sizes.get(name)!r}, but must be "
                    f"{'an int' if kind is int else 'a float'}"
                )
        absent = []
        for spec, shape in zip(self.tensors, shapes, strict=True):
            if shape is None and spec.is_optional:
                absent.append(spec.name)
            elif spec in self.given:
                if shape is None:
                    raise TypeError(
                        f"{self.name} needs the {'output' if spec.is_updated else 'input'} "
                        f"{spec.name}"
                    )
                for extent, length in zip(spec.extents, shape, strict=False):
                    if extent.text.isidentifier():
                        sizes.setdefault(extent.text, length)
        for spec, shape in zip(self.tensors, shapes, strict=True):
            for extent, length in zip(spec.extents, shape or (), strict=False):
                if spec in self.given and (unknown := extent.unknown):
                    name, factor = unknown
                    sizes.setdefault(
                        name, length // (sizes[factor] if factor == "ranks" else int(factor))
                    )
        for spec, shape in zip(self.tensors, shapes, strict=True):
            if shape is not None and len(shape) != len(spec.extents):
                raise ValueError(
                    f"{self.name}: {spec.name} has the shape {list(shape)}, but must be {spec}"
                )
        self.check_constants(sizes)
        sizes = dict.fromkeys(self.sizes, 0) | sizes
        for spec, shape in zip(self.tensors, shapes, strict=True):
            if spec.name in absent:
                continue
            wanted = spec.shape(sizes)
            if not all(0 <= extent <= MAX_EXTENT for extent in wanted) or (
                shape is not None and tuple(shape) != wanted
            ):
                found = "" if shape is None else f" has the shape {list(shape)}, but"
                raise ValueError(
                    f"{self.name}: {spec.name}{found} must be {spec}, which is {list(wanted)} here"
                    + ", and cannot be negative" * any(extent < 0 for extent in wanted)
                )
        return sizes

    def check_constants(self, values: Mapping[str, Any]) -> None:
        if missing := [name for name in self.constants if name not in values]:
            raise TypeError(f"{self.name} needs the constant {missing[0]}")
