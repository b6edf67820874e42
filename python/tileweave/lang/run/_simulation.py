"""Runs a kernel in the simulator, as an NPU would, or as a call on this CPU would."""

import math
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tileweave import sim
from tileweave.lang.front import _program
from tileweave.lang.front._blocks import Cause
from tileweave.lang.front._program import Source
from tileweave.lang.ops._dtypes import DType
from tileweave.lang.ops._trace import KernelError
from tileweave.lang.run import _arrays, _recipes, _runtime, _toolchain
from tileweave.lang.run._arguments import Arguments, Overlaps
from tileweave.lang.run._native import exactly, shape_of
from tileweave.lang.run._staging import Staged

_OTHER_FILLER = 0xA5
# As in src/launch/launch.cc.
_BLOCKS_PER_THREAD = 16


@dataclass(frozen=True)
class Checked:
    """One run in the simulator."""

    arch: str
    ranks: int
    blocks: int
    constants: dict[str, Any]
    #: Between which of "pipes", "blocks" and "ranks" it has looked for races.
    races: tuple[str, ...]


@dataclass(frozen=True)
class Simulation:
    #: As a call returns them; with several ranks, each is a list. None if the run halted.
    outputs: Any
    findings: list[sim.Finding]
    #: What is no fault in itself, such as a signal that nothing waits for, and what it has printed.
    remarks: list[str]
    #: The outputs are those of the first.
    checked: list[Checked]


def unwritten(shape: Sequence[int], dtype: DType, byte: int = 0xFF) -> Any:
    """By default all bits are set, which in a float is a NaN."""
    bits = np.full([*shape, dtype.bytes], byte, np.uint8)
    return bits.view(_arrays.native_dtype(dtype, for_torch=False)).reshape(shape)


def _is_unwritten(array: Any, byte: int = 0xFF) -> Any:
    return (np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8) == byte).all(axis=1)


def _each_rank(source: Source, bound: Mapping[str, Any], ranks: int) -> list[Arguments]:
    """Refuses what a launch would."""
    signature, found = source.signature, []
    lists = {name: bound[name] for name in signature.positional if type(bound.get(name)) is list}
    for name, values in lists.items():
        if len(values) != ranks:
            raise ValueError(f"{name} is a list of {len(values)}, but there are {ranks} ranks")
    for rank in range(ranks):
        own = {**bound, **{name: values[rank] for name, values in lists.items()}}
        found.append(Arguments.of(signature, own | {"rank": rank, "ranks": ranks}))
        addresses = [_arrays.fingerprint(own.get(spec.name))[1] for spec in signature.tensors]
        overlaps = Overlaps(found[-1])
        for i, j, _, _ in overlaps.pairs:
            overlaps.check(i, j, addresses[j] - addresses[i])
    kinds = [(each.dtypes, each.constants) for each in found]
    if any(kind != kinds[0] for kind in kinds):
        raise ValueError(f"all ranks need the same types and constants, but they have {kinds}")
    return found


class _Run:
    def __init__(
        self, source: Source, each_rank: list[Arguments], arch: str, blocks: int | None
    ) -> None:
        self._source, self.each_rank, self._arch, first = source, each_rank, arch, each_rank[0]
        layouts = {each.layouts for each in each_rank} if arch == "cpu" else {()}
        # Where the ranks' tensors lie differently, one program takes any strides.
        self._layouts = tuple(x[0] if len(set(x)) == 1 else -1 for x in zip(*layouts, strict=True))
        self.program = _program.trace(source, first.dtypes, first.constants, self._layouts)
        self._lowered = _toolchain.lower(str(self.program.builder), arch)
        blocks = blocks or self._blocks_of_a_call()
        races = {"pipes": arch != "cpu", "blocks": blocks > 1, "ranks": len(each_rank) > 1}
        self.checked = Checked(
            arch, len(each_rank), blocks, first.constants, tuple(filter(races.get, races))
        )

    def _blocks_of_a_call(self) -> int:
        first, collective = self.each_rank[0], self._source.collective
        if self.program.sharing.is_alone or (first.is_tiny and not collective):
            return 1
        threads = (
            sys.modules["torch"].get_num_threads() if first.uses_torch else _runtime.ask("threads")
        )
        return threads if collective or threads == 1 else _BLOCKS_PER_THREAD * threads

    def _stage(self, arguments: Arguments, filler: int) -> dict[str, Staged]:
        sizes, staged = arguments.sizes, {}
        for at, spec in enumerate(arguments.signature.tensors):
            given, dtype = arguments.given[at], arguments.dtypes[at]
            if dtype:
                array = sizes[spec.name] if given else unwritten(spec.shape(sizes), dtype, filler)
                array = _arrays.as_numpy(array, spec.name)
                staged[spec.name] = Staged.of(
                    array, given if self._layouts and self._layouts[at] is not None else None
                )
        return staged

    def _values(self, arguments: Arguments, staged: Mapping[str, Staged]) -> list[Any]:
        """The tensors and the numbers of one rank."""
        strides = {f"{name}.{i}": x for name in staged for i, x in enumerate(staged[name].strides)}
        sizes = arguments.sizes | strides
        values = [
            staged[spec.name].memory if spec.name in staged else None
            for spec in arguments.signature.tensors
        ]
        values += [sizes[name] for name in self.program.words]
        named = dict(zip(self._lowered.names, values, strict=False))
        return values + [
            _recipes.evaluate(recipe, named) for recipe in self._lowered.derived.values()
        ]

    def __call__(self, filler: int = 0xFF, trace: Path | None = None) -> sim.Result:
        program, signature = self.program, self._source.signature
        for shared in program.tensors + program.signals + program.agreed:
            shapes = [shape_of(shared, each.sizes) for each in self.each_rank]
            if any(shape != shapes[0] for shape in shapes):
                raise ValueError(
                    f"{shared.pointer.name or 'what agree() is given'} must have one shape on all "
                    f"ranks, but has {shapes}"
                )
        staged = [self._stage(each, filler) for each in self.each_rank]
        columns = zip(*map(self._values, self.each_rank, staged), strict=True)
        arguments: list[Any] = [None if values[0] is None else list(values) for values in columns]
        arguments += [None] * len(program.tensors)
        arguments += [
            np.zeros(math.prod(shape_of(x, self.each_rank[0].sizes)), np.int32)
            for x in program.signals
        ]
        arguments += ["context"] * self._source.collective + [None] * len(self._lowered.workspaces)
        with tempfile.TemporaryDirectory(prefix="tileweave-kernel-") as folder:
            path = Path(folder) / "kernel.pto"
            path.write_text(self._lowered.text)
            try:
                result = sim.run(
                    path,
                    arguments,
                    outputs=range(len(signature.inputs), len(signature.tensors)),
                    ranks=self.checked.ranks,
                    blocks=self.checked.blocks,
                    flags=["--enable-insert-sync", *([f"--trace={trace}"] if trace else [])],
                )
            except RuntimeError as error:
                raise KernelError(
                    re.sub("pto.trap: .*? has reached this trap: ", "", str(error))
                ) from None
        for at, memories in result.outputs.items():
            memories[:] = [
                own[signature.tensors[at].name].read(x)
                for own, x in zip(staged, memories, strict=True)
            ]
        race, reason = program.sharing.race, program.sharing.reason
        # No launch would take it, even if these shapes hide the race.
        if race and all(finding.kind != "race" for finding in result.findings):
            result.findings.append(sim.Finding("race", *race.location, race.text))
        if reason:
            result.remarks.append(_why_alone(reason))
        return result


def _why_alone(reason: Cause) -> str:
    return "{}:{}:{}: one block does all the work, since {}".format(*reason.location, reason.text)


def _in_definition(source: Source, text: str) -> sim.Finding:
    place = source.function.__code__.co_filename, source.definition.lineno, 1
    return sim.Finding("uninitialized", *place, text)


def _check_native(
    source: Source, npu: Checked, cpu: list[Arguments], result: sim.Result
) -> list[Checked]:
    """Adds what only the CPU's constants and strides bring about."""
    both = ((name, x, npu.constants[name]) for name, x in cpu[0].constants.items())
    others = [f"{name}={x!r}" for name, x, y in both if exactly(x) != exactly(y)]
    if not others and all(layout is None for each in cpu for layout in each.layouts):
        return []
    suffix = f" (with the CPU's constants, {', '.join(others)})" if others else ""
    try:
        run = _Run(source, cpu, "cpu", npu.blocks)
        native = run()
    except KernelError as error:
        raise KernelError(f"{error}{suffix}") from None
    known = {(each.kind, each.file, each.line) for each in result.findings}
    found = [each for each in native.findings if (each.kind, each.file, each.line) not in known]
    for position in native.outputs.keys() & result.outputs.keys():
        pairs = zip(native.outputs[position], result.outputs[position], strict=True)
        if not cpu[0].given[position] and any(
            x.shape == y.shape and (_is_unwritten(x) & ~_is_unwritten(y)).any() for x, y in pairs
        ):
            text = f"elements of {source.signature.tensors[position].name} are not written"
            found.append(_in_definition(source, text))
    result.findings.extend(replace(each, message=each.message + suffix) for each in found)
    if (reason := run.program.sharing.reason) and _why_alone(reason) not in result.remarks:
        result.remarks.append(_why_alone(reason) + suffix)
    return [run.checked]


def _left_out(run: _Run, result: sim.Result) -> Iterator[str]:
    """Of the outputs that a call would allocate. Any bits may be a result, so a second run starts
    from others."""
    first = run.each_rank[0]
    fresh = {at: arrays for at, arrays in result.outputs.items() if not first.given[at]}
    suspects = {at: x for at, x in fresh.items() if any(_is_unwritten(each).any() for each in x)}
    again = run(_OTHER_FILLER).outputs if suspects else {}
    for position in sorted(suspects.keys() & again.keys()):
        pairs = zip(suspects[position], again[position], strict=True)
        masks = (_is_unwritten(x) & _is_unwritten(y, _OTHER_FILLER) for x, y in pairs)
        if count := sum(int(mask.sum()) for mask in masks):
            yield (
                f"{count} elements of {first.signature.tensors[position].name} are not written, so "
                "a call leaves them undefined. If that is meant, pass it"
            )


def simulate(
    source: Source,
    bound: Mapping[str, Any],
    arch: str,
    ranks: int,
    blocks: int | None,
    trace: Path | None = None,
    native: Mapping[str, Any] | None = None,
    is_compared: bool = False,
) -> Simulation:
    """`native` is what a call on this CPU would have bound. If the outputs are compared with a
    reference, that decides which of their elements must be written."""
    run = _Run(source, _each_rank(source, bound, ranks), arch, blocks)
    result, checked = run(trace=trace), [run.checked]
    if not is_compared:
        result.findings.extend(_in_definition(source, text) for text in _left_out(run, result))
    if native is not None:
        # A workspace has been sized by these, so a call would be given them too.
        extents = [extent for spec in source.signature.given for extent in spec.extents]
        sized = {name for extent in extents for name in extent.code.co_names}
        kept = {name: value for name, value in run.checked.constants.items() if name in sized}
        checked += _check_native(
            source, run.checked, _each_rank(source, {**native, **kept}, ranks), result
        )
    outputs = [each if ranks > 1 else each[0] for each in result.outputs.values()]
    given = tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
    return Simulation(given, result.findings, result.remarks, checked)
