"""Writes a CMake project with an operator's kernels for an NPU, and their launchers."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tileweave.lang import Kernel
from tileweave.lang.front import _program
from tileweave.lang.run import _toolchain
from tileweave.workflow import _cases, _data
from tileweave.workflow._folder import Folder
from tileweave.workflow._launches import Launch, Listing
from tileweave.workflow.packaging._files import filled
from tileweave.workflow.packaging._registration import Registration, Variant

_ENTRY = re.compile(r'(extern "C" __global__ AICORE void )\w+\((.*)\) \{')
_LAUNCHER = """
extern "C" void launch_{symbol}({parameters}) {{
#ifdef __CPU_SIM
  {symbol}({arguments});
#else
  {symbol}<<<blocks, nullptr, stream>>>({arguments});
#endif
}}
"""


def _launches(folder: Folder) -> Iterator[Launch]:
    """At the extents of the design's speed, for each type, and for each other choice in turn."""
    design, first = folder.design, _cases.for_speed(folder.design, {}, None)
    optional = {name: [True, False] for name, tensor in design.inputs.items() if tensor.is_optional}
    others = [{name: x} for name, values in (design.options | optional).items() for x in values]
    done: list[Mapping[str, Any]] = []
    for choices in (
        first.choices | types | other for types in design.types for other in [{}, *others]
    ):
        if choices not in done:
            done.append(choices)
            case, listing = dataclasses.replace(first, choices=choices), Listing(first.ranks)
            with listing.installed():
                folder.operator()(**_data.arguments_of(folder, case, 0))
            yield from listing.launches


def _variant(launch: Launch, symbol: str, arch: str) -> tuple[Variant, str]:
    program = _program.trace(launch.kernel._source, launch.dtypes, launch.constants)
    lowered = _toolchain.lower(program.text(), arch)
    text = lowered.notes() + _toolchain.emit_ascend(lowered.text)
    (entry,) = _ENTRY.finditer(text)
    kinds = [each.rpartition(" ")[0] for each in entry[2].split(", ")]
    plain = ["void*" if kind.endswith("*") else kind for kind in kinds]
    parameters = ", ".join(
        ["uint32_t blocks", "void* stream", *(f"{x} a{i}" for i, x in enumerate(plain))]
    )
    arguments = ", ".join(f"({kind})a{i}" for i, kind in enumerate(kinds))
    text = text.replace(entry[0], f"{entry[1]}{symbol}({entry[2]}) {{")
    text += _LAUNCHER.format(symbol=symbol, parameters=parameters, arguments=arguments)
    return Variant(launch, program, lowered, f"launch_{symbol}", parameters), text


def write(folder: Folder, path: Path) -> dict[str, list[str]]:
    """Gives the operators that it defines for each target."""
    targets, space = folder.design.targets, f"{folder.design.name}_ascend"
    kernels: dict[Kernel, dict[Any, Launch]] = {}
    for launch in _launches(folder) if targets else ():
        kernels.setdefault(launch.kernel, {})[launch.dtypes, repr(launch.constants)] = launch
    names: list[str] = []
    for kernel in kernels:
        name = re.sub(r"\W", "_", kernel._signature.name.strip("_"), flags=re.ASCII)
        names.append(name + f"_{len(names)}" * (name in names))
    for arch in targets:
        (path / arch / "kernels").mkdir(parents=True)
        operators = []
        for name, launches in zip(names, kernels.values(), strict=True):
            variants = []
            for index, launch in enumerate(launches.values()):
                variant, text = _variant(launch, f"{space}_{name}_{index}", arch)
                (path / arch / "kernels" / f"{name}_{index}.cpp").write_text(text, "utf-8")
                variants.append(variant)
            operators.append(Registration(name, variants))
        parts = {
            key: "".join(getattr(each, key)() for each in operators)
            for key in ("launchers", "functions", "schemas", "implementations")
        }
        (path / arch / "operators.cpp").write_text(
            filled("operators.cpp", space=space, **parts), "utf-8"
        )
    if targets:
        choices = {
            "arch": targets[-1],
            "archs": ", ".join(targets),
            "alternatives": "|".join(targets),
        }
        (path / "CMakeLists.txt").write_text(
            filled("CMakeLists.txt", space=space, **choices), "utf-8"
        )
    return {arch: [f"torch.ops.{space}.{name}" for name in names] for arch in targets}
