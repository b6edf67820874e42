"""The C++ that makes a kernel for an NPU an operator of PyTorch.

In it, a parameter x is p_x. An extent n is s_n while it may be symbolic, and v_n in a launch.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tileweave.lang.front._program import Program
from tileweave.lang.front._signature import TensorSpec
from tileweave.lang.ops._dtypes import DType
from tileweave.lang.run._export import in_c
from tileweave.lang.run._toolchain import Lowered
from tileweave.workflow._launches import Launch

_SCALAR_TYPES = {"f32": "Float", "f16": "Half", "bf16": "BFloat16", "bool": "Bool"}
_SCALAR_TYPES |= {"i8": "Char", "u8": "Byte", "i16": "Short", "i32": "Int", "i64": "Long"}
_SCALAR_TYPES |= {"e4m3": "Float8_e4m3fn", "e5m2": "Float8_e5m2", "e8m0": "Float8_e8m0fnu"}
_SCALAR_TYPES |= {"e2m1x2": "Float4_e2m1fn_x2", "hif8": "Char"}
_CPP_TYPES = {"bool": "bool", "int": "int64_t", "float": "double", "str": "std::string_view"}
_SYMMETRIC_ALIGNMENT = 512


@dataclass(frozen=True)
class Variant:
    """A kernel that is compiled for some types and constants."""

    launch: Launch
    program: Program
    lowered: Lowered
    launcher: str
    parameters: str


def _type(dtype: DType | None) -> str:
    return f"ScalarType::{_SCALAR_TYPES[dtype.name]}" if dtype else "std::nullopt"


def _shape(spec: TensorSpec) -> str:
    names = (re.sub(r"[^\W\d]\w*", r"s_\g<0>", extent.text) for extent in spec.extents)
    return "{" + ", ".join(f"SymInt({name.replace('//', '/')})" for name in names) + "}"


class Registration:
    def __init__(self, name: str, variants: list[Variant]) -> None:
        self._name, self._variants, first = name, variants, variants[0]
        self._signature = signature = first.launch.kernel._signature
        self._is_collective = first.launch.kernel._source.collective
        self._fresh = [spec for spec in signature.outputs if not spec.is_updated]
        extents = [extent for spec in signature.given for extent in spec.extents]
        #: Those of the constants that shapes decide, and those that a caller chooses.
        self._sized = {x.unknown[0] for x in extents if x.unknown} & set(signature.constants)
        self._chosen = {
            key: type(value).__name__
            for key, value in first.launch.constants.items()
            if key not in self._sized
            and type(value).__name__ in _CPP_TYPES
            and any(each.launch.constants[key] != value for each in variants)
        }
        derived = {key: "float" for each in variants for key in each.lowered.derived}
        numbers = {key: kind.__name__ for key, kind in signature.scalars.items()} | derived
        self._numbers = numbers | self._chosen | {"blocks": "int"}
        self._numbers |= {"rank": "int", "ranks": "int"} if self._is_collective else {}

    def _parameters(self) -> Iterator[tuple[str, str, str]]:
        """Each one's name, its type in the schema, and that in C++."""
        for index, spec in enumerate(self._signature.given):
            kind = "Tensor" + f"(a{index}!)" * spec.is_updated + "?" * spec.is_optional
            yield spec.name, kind, f"const {'Maybe' * spec.is_optional}Tensor&"
        yield from ((name, kind, _CPP_TYPES[kind]) for name, kind in self._numbers.items())
        shared = {"window": "Tensor(w!)", "signals": "Tensor(s!)", "context": "Tensor"}
        for name, kind in shared.items() if self._is_collective else ():
            yield f"{name}_" if name in self._signature.positional else name, kind, "const Tensor&"

    def launchers(self) -> str:
        return "".join(f'extern "C" void {x.launcher}({x.parameters});\n' for x in self._variants)

    def schemas(self) -> str:
        parameters = ", ".join(f"{kind} {name}" for name, kind, _ in self._parameters())
        results = ", ".join(["Tensor"] * len(self._fresh))
        return f'  library.def("{self._name}({parameters}) -> ({results})");\n'

    def implementations(self) -> str:
        return f'  library.impl("{self._name}", &Run_{self._name});\n'

    def _extents(self) -> Iterator[str]:
        signature, first = self._signature, self._variants[0].launch
        known = [name for name, kind in self._numbers.items() if kind == "int"]
        yield from (f"[[maybe_unused]] const SymInt s_{name} = p_{name};" for name in known)
        for name, value in first.constants.items():
            if type(value) is int and name not in (*known, *self._sized):
                yield f"[[maybe_unused]] const SymInt s_{name} = {value};"
        for name in (*signature.sizes, *sorted(self._sized)):
            sources = [
                f"MaybeTensor(p_{spec.name}) ? MaybeTensor(p_{spec.name})->sym_size({axis}) / "
                f"{extent.unknown[1].replace('ranks', 's_ranks')} : "
                for spec in signature.given
                for axis, extent in enumerate(spec.extents)
                if extent.unknown and extent.unknown[0] == name
            ]
            yield f"const SymInt s_{name} = {''.join(sources)}SymInt(0);"

    def _launch(self, variant: Variant) -> Iterator[str]:
        signature, program = self._signature, variant.program
        for name in program.words:
            is_extent = name in signature.sizes
            yield f"const auto v_{name} = {f's_{name}.expect_int()' if is_extent else f'p_{name}'};"
        arguments = [
            f"memory.Input(p_{x.name})"
            if x in signature.inputs
            else f'memory.Output("{x.name}", p_{x.name})'
            for x in signature.tensors
        ]
        arguments += [f"v_{name}" for name in program.words] + [
            f"p_{x}" for x in variant.lowered.derived
        ]
        if self._is_collective:
            window, signals, context = (name for name, _, _ in list(self._parameters())[-3:])
            for name, parts, unit in (
                (window, program.tensors, _SYMMETRIC_ALIGNMENT),
                (signals, program.signals, 4),
            ):
                yield f"[[maybe_unused]] int64_t used_{name} = 0;"
                for each in parts:
                    size = " * ".join(
                        [f"int64_t{{{each.element_bytes}}}", *map(in_c, each.extents)]
                    )
                    part = f'Memory::Part("{name}", p_{name}, used_{name}, {size}, {unit})'
                    yield f"void* a{len(arguments)} = {part};"
                    arguments.append(f"a{len(arguments)}")
            arguments.append(f"memory.Input(p_{context})")
        arguments += [
            f"memory.Workspace({x} * p_blocks)" for x in variant.lowered.workspaces.values()
        ]
        yield from (f"const auto b{i} = {each};" for i, each in enumerate(arguments))
        names = ", ".join(f"b{i}" for i in range(len(arguments)))
        yield f"{variant.launcher}(p_blocks, Memory::Stream(), {names});"

    def _case(self, variant: Variant) -> Iterator[str]:
        signature, constants = self._signature, variant.launch.constants
        types: Any = dict(
            zip((x.name for x in signature.tensors), variant.launch.dtypes, strict=True)
        )
        tests = [f"Holds(p_{spec.name}, {_type(types[spec.name])})" for spec in signature.given]
        tests += [f"s_{name} == {constants[name]}" for name in sorted(self._sized)]
        tests += [f"p_{name} == {json.dumps(constants[name])}" for name in self._chosen]
        yield f"if ({' && '.join(tests)}) {{"
        for spec in self._fresh:
            options = f"at::TensorOptions(device).dtype({_type(types[spec.name])})"
            yield f"  const Tensor p_{spec.name} = at::empty_symint({_shape(spec)}, {options});"
        yield from ("#ifdef WITH_NPU", "  if (!device.is_meta()) {", "    Memory memory(device);")
        yield from (f"    {line}" for line in self._launch(variant))
        yield from ("  }", "#endif")
        results = ", ".join(f"p_{spec.name}" for spec in self._fresh)
        yield f"  return {f'{{{results}}}' if len(self._fresh) > 1 else results};\n  }}"

    def functions(self) -> str:
        given, count = self._signature.given, len(self._fresh)
        lines = [
            f"const c10::Device device = DeviceOf({{{', '.join(f'p_{x.name}' for x in given)}}});"
        ]
        lines.append(
            "TORCH_CHECK(p_blocks > 0 && p_blocks < 65536, "
            '"blocks is ", p_blocks, ", but must be from 1 to 65535");'
        )
        if self._is_collective:
            lines.append(
                "TORCH_CHECK(p_rank >= 0 && p_rank < p_ranks, "
                '"rank ", p_rank, " is none of ", p_ranks);'
            )
        lines += [f'CheckAxes("{x.name}", p_{x.name}, {len(x.extents)}, device);' for x in given]
        lines += self._extents()
        lines += [f'CheckShape("{x.name}", p_{x.name}, {_shape(x)});' for x in given]
        known = []
        for variant in self._variants:
            lines += self._case(variant)
            own = {
                key: variant.launch.constants[key] for key in (*sorted(self._sized), *self._chosen)
            }
            known.append(
                " ".join([*map(str, variant.launch.dtypes), *(f"{k}={x}" for k, x in own.items())])
            )
        message = f"{self._name} was built only for: {'; '.join(known)}"
        lines.append(f"TORCH_CHECK(false, {json.dumps(message)});")
        result = (
            f"std::tuple<{', '.join(['Tensor'] * count)}>"
            if count > 1
            else "Tensor"
            if count
            else "void"
        )
        parameters = ", ".join(f"{kind} p_{name}" for name, _, kind in self._parameters())
        body = "".join(f"{'' if line[0] == '#' else '  '}{line}\n" for line in lines)
        return f"{result} Run_{self._name}({parameters}) {{\n{body}}}\n\n"
