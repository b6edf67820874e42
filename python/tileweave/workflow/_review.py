"""Checks what a machine can about an operator, without running it natively."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tileweave.lang import KernelError
from tileweave.lang.front import _program
from tileweave.lang.run import _toolchain
from tileweave.workflow import _cases, _data, _processes
from tileweave.workflow._cases import Case
from tileweave.workflow._design import CEILINGS, TARGETS
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder
from tileweave.workflow._launches import Launch, is_own
from tileweave.workflow._patterns import slow_patterns
from tileweave.workflow._simulate import Simulator, arch_for

#: What holds if a topic has no error and no warning.
TOPICS = {
    "types": "each declared type compiles",
    "design": "the operator agrees with its design",
    "buffers": "no two blocks or ranks race for a byte, and the outputs overlap nothing",
    "targets": "the tiles fit each declared target",
    "signals": "each wait is met, and each signal is waited for",
    "peers": "no rank serves its peers one after another",
    "stalls": "no wait holds up local work",
}
_BETWEEN_RANKS = ("signals", "peers", "stalls")
_TIMEOUT = 60.0


@dataclass(frozen=True)
class Remark:
    #: "ok", "note", "warning" or "error".
    level: str
    topic: str
    message: str


def _against_design(folder: Folder, case: Case, outputs: list[_data.Outputs]) -> Iterator[Remark]:
    for rank, own in enumerate(outputs):
        _data.check_interface(folder.design, case, rank, own)
        for (name, first), (other, second) in itertools.combinations(own.items(), 2):
            if np.shares_memory(first, second):
                yield Remark("error", "buffers", f"the outputs {name} and {other} overlap")


def _declarations(folder: Folder, launches: list[Launch]) -> Iterator[Remark]:
    design, kernels = folder.design, {launch.kernel for launch in launches}
    if any(kernel._source.collective for kernel in kernels) != bool(design.ranks):
        yield Remark(
            "error", "design", "the design must list `ranks` if and only if a kernel is collective"
        )
    constants = {
        name for kernel in kernels if is_own(folder, kernel) for name in kernel._signature.constants
    }
    for name in design.tune.keys() - constants:
        yield Remark(
            "error", "design", f"[tune] has {name}, which is no constant of a kernel in this folder"
        )
    for name, most in CEILINGS.items():
        if design.tolerances.get(name, 0) > most:
            yield Remark(
                "warning",
                "design",
                f"the tolerance of {name} is {design.tolerances[name]:g}. Above {most:g} it takes "
                "the place of the derived bound, which even long sums meet",
            )
    # Importing it would load PyTorch.
    path = folder.path / "baseline.py"
    nodes = list(ast.walk(ast.parse(path.read_bytes(), path))) if path.is_file() else []
    defined = {getattr(node, key, None) for node in nodes for key in ("name", "asname", "id")}
    for name in set(design.speed.baselines) - defined:
        yield Remark("error", "design", f"[speed] has the baseline {name}, which {path} lacks")


def _emission_error(launches: list[Launch], arch: str) -> str | None:
    for launch in launches:
        try:
            launch.kernel.to_ascend(*launch.dtypes, arch=arch, **launch.constants)
        except KernelError as error:
            return str(error)
    return None


def _targets(folder: Folder, launches: list[Launch]) -> Iterator[Remark]:
    for arch in TARGETS:
        error = _emission_error(launches, arch)
        if arch in folder.design.targets and error:
            yield Remark("error", "targets", f"for {arch}: {error}")
        elif arch not in folder.design.targets:
            yield Remark(
                "note",
                "targets",
                f"{arch} is not declared, "
                + (f"and cannot be: {error.splitlines()[0]}" if error else "but could be"),
            )


def _programs(launches: list[Launch]) -> Iterator[Remark]:
    for launch in launches:
        kernel, tiles = launch.kernel, launch.tiles()
        constants = launch.constants | {
            name: kernel._cpu_defaults[name]
            for name in tiles
            if tiles[name] == kernel._signature.defaults[name]
        }
        try:
            program = _program.trace(kernel._source, launch.dtypes, constants)
            _toolchain.native_library(str(program.builder))
        except KernelError as error:
            yield Remark("error", "types", f"for {list(launch.dtypes)} on a CPU: {error}")
            continue
        if kernel._source.collective:
            yield from (
                Remark("warning", *found) for found in slow_patterns(program, len(launch.dtypes))
            )


def _topic(error: Exception, failure: Failure) -> str:
    if failure.kind == "build":
        return (
            "targets"
            if " overflows" in failure.message
            else "types"
            if isinstance(error, KernelError)
            else "design"
        )
    return "signals" if failure.kind == "hang" else "buffers"


def _remarks(folder: Folder) -> Iterator[Remark]:
    launches: dict[Any, Launch] = {}
    cases = [
        case
        for case in _cases.derive(folder.design)
        if case.is_default and "-ragged-" in f"-{case.name}"
    ]
    for index, case in enumerate(
        each for each in cases if each.bytes <= _cases.SIMULATED_BYTES or each is cases[0]
    ):
        simulator = Simulator(folder, arch_for(folder, index))
        try:
            yield from _against_design(folder, case, simulator.run(case))
        except Exception as error:
            failure = Failure.of(error)
            topic = _topic(error, failure)
            yield Remark("error", topic, f"in the case {case.name}: {failure.message}")
        yield from (
            Remark("warning", "signals", remark)
            for remark in simulator.remarks
            if "no wait asks" in remark
        )
        launches |= {
            (each.kernel, each.dtypes, repr(each.constants)): each for each in simulator.launches
        }
    if launches:
        yield from _declarations(folder, list(launches.values()))
        yield from _programs(list(launches.values()))
        yield from _targets(folder, list(launches.values()))
    else:
        yield Remark("error", "design", "the operator has launched no kernel")


def _review(folder: Folder, _rank: int, _: Path) -> list[Remark]:
    found: dict[object, Remark] = {}
    for remark in _remarks(folder):
        # One for each place, whatever the case and the numbers.
        found.setdefault(
            (
                remark.topic,
                re.sub(
                    r"in the case [\w-]+|\b[a-z]*f\d+\b|(?<!:)(?<!line )\b\d+", "", remark.message
                ),
            ),
            remark,
        )
    remarks = list(found.values())
    # A failure ends a simulation, so it may hide others.
    is_sound = not any(each.level == "error" for each in remarks)
    for topic, meaning in TOPICS.items():
        is_clear = all(each.level == "note" for each in remarks if each.topic == topic)
        if is_sound and is_clear and (folder.design.ranks or topic not in _BETWEEN_RANKS):
            remarks.append(Remark("ok", topic, meaning))
    return sorted(remarks, key=lambda each: list(TOPICS).index(each.topic))


def review(folder: Folder) -> list[Remark]:
    try:
        remarks: list[Remark] = _processes.run_one(folder, _review, 1, _TIMEOUT)
    except Failure as failure:
        return [Remark("error", "design", str(failure))]
    return remarks
