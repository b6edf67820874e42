"""Runs a kernel in the simulator, as an NPU would, and with the constants of a CPU."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tileweave import sim
from tileweave.lang import _arrays, _origins, _program, _split
from tileweave.lang._arguments import Arguments, OutputCheck
from tileweave.lang._blocks import Cause
from tileweave.lang._dtypes import DType
from tileweave.lang._native import exactly, shape_of
from tileweave.lang._program import Program, Source
from tileweave.lang._trace import KernelError

_OTHER_FILLER = 0xA5


@dataclass(frozen=True)
class Simulation:
    #: As a call returns them; with several ranks, each is a list. None if the run halted.
    outputs: Any
    findings: list[sim.Finding]
    #: What is no fault in itself, such as a signal that nothing waits for.
    remarks: list[str]


def unwritten(shape: Sequence[int], dtype: DType, byte: int = 0xFF) -> Any:
    """By default all bits are set, which in a float is a NaN."""
    bits = np.full([*shape, dtype.bytes], byte, np.uint8)
    return bits.view(_arrays.native_dtype(dtype, for_torch=False)).reshape(shape)


def _is_unwritten(array: Any, byte: int = 0xFF) -> Any:
    return (array.reshape(-1, 1).view(np.uint8) == byte).all(axis=1)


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
        arrays = [own.get(spec.name) for spec in signature.tensors]
        OutputCheck(found[-1])(arrays, [_arrays.fingerprint(array)[1] for array in arrays])
    kinds = [(each.dtypes, each.constants) for each in found]
    if any(kind != kinds[0] for kind in kinds):
        raise ValueError(f"all ranks need the same types and constants, but they have {kinds}")
    return found


def _values(program: Program, arguments: Arguments, filler: int) -> list[Any]:
    """The tensors and the words of one rank."""
    signature, sizes = arguments.signature, arguments.sizes
    tensors = [
        _arrays.as_numpy(sizes[spec.name], spec.name)
        if given
        else dtype and unwritten(spec.shape(sizes), dtype, filler)
        for spec, given, dtype in zip(
            signature.tensors, arguments.given, arguments.dtypes, strict=True
        )
    ]
    return tensors + [
        _origins.evaluate(program.derived[name], sizes) if name in program.derived else sizes[name]
        for name in program.words
    ]


def _run(
    source: Source,
    program: Program,
    each_rank: list[Arguments],
    blocks: int,
    detours: int = 0,
    trace: Path | None = None,
    filler: int = 0xFF,
) -> sim.Result:
    signature, first = source.signature, each_rank[0]
    for shared in program.tensors + program.signals + program.agreed:
        shapes = [shape_of(shared, each.sizes) for each in each_rank]
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError(
                f"{shared.pointer.name or 'what agree() is given'} must have one shape on all "
                f"ranks, but has {shapes}"
            )
    arguments: list[Any] = [
        None if values[0] is None else list(values)
        for values in zip(*(_values(program, each, filler) for each in each_rank), strict=True)
    ]
    arguments += [None] * len(program.tensors)
    arguments += [
        np.zeros(math.prod(shape_of(each, first.sizes)), np.int32) for each in program.signals
    ]
    arguments += ["context"] * source.collective + [None] * detours
    with tempfile.TemporaryDirectory(prefix="tileweave-kernel-") as folder:
        path = Path(folder) / "kernel.pto"
        path.write_text(str(program.builder))
        try:
            result = sim.run(
                path,
                arguments,
                outputs=range(len(signature.inputs), len(signature.tensors)),
                ranks=len(each_rank),
                blocks=blocks,
                flags=["--enable-insert-sync", *([f"--trace={trace}"] if trace else [])],
            )
        except RuntimeError as error:
            raise KernelError(str(error)) from None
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


def _run_for_npu(
    source: Source,
    each_rank: list[Arguments],
    arch: str,
    blocks: int,
    trace: Path | None,
    filler: int = 0xFF,
) -> sim.Result:
    specialised = source, arch, each_rank[0].dtypes, each_rank[0].constants
    program = _program.trace(*specialised)
    try:
        detours = _split.place_on_cores(program, arch)
    except _split.CannotSplitError as error:
        if arch != "a5":
            raise KernelError(
                f"{error}\nWith arch='a5', the simulator runs such a kernel on a single core"
            ) from None
        # Only A5 has the paths for one core to do all.
        result = _run(source, _program.trace(*specialised), each_rank, blocks, 0, trace, filler)
        result.remarks.append(f"it has run on a single core: {error}".replace(" error:", "", 1))
        return result
    return _run(source, program, each_rank, blocks, len(detours), trace, filler)


def _check_native(
    source: Source, npu: list[Arguments], cpu: list[Arguments], blocks: int, result: sim.Result
) -> None:
    """Adds what only the CPU's constants bring about."""
    ours, theirs = cpu[0].constants, npu[0].constants
    others = [f"{name}={x!r}" for name, x in ours.items() if exactly(x) != exactly(theirs[name])]
    if not others:
        return
    suffix = f" (with the CPU's constants, {', '.join(others)})"
    try:
        program = _program.trace(source, _program.ROOMY, cpu[0].dtypes, ours)
        native = _run(source, program, cpu, blocks)
    except KernelError as error:
        raise KernelError(f"{error}{suffix}") from None
    known = {(each.kind, each.file, each.line) for each in result.findings}
    found = [each for each in native.findings if (each.kind, each.file, each.line) not in known]
    signature = source.signature
    for position in native.outputs.keys() & result.outputs.keys():
        pairs = zip(native.outputs[position], result.outputs[position], strict=True)
        if not cpu[0].given[position] and any(
            x.shape == y.shape and (_is_unwritten(x) & ~_is_unwritten(y)).any() for x, y in pairs
        ):
            text = f"elements of {signature.tensors[position].name} are not written"
            found.append(_in_definition(source, text))
    result.findings.extend(replace(each, message=each.message + suffix) for each in found)
    if (reason := program.sharing.reason) and _why_alone(reason) not in result.remarks:
        result.remarks.append(_why_alone(reason) + suffix)


def _left_out(
    source: Source, each_rank: list[Arguments], arch: str, blocks: int, result: sim.Result
) -> Iterator[str]:
    """Of the outputs that a call would allocate. Any bits may be a result, so a second run starts
    from others."""
    suspects = {
        position: arrays
        for position, arrays in result.outputs.items()
        if not each_rank[0].given[position] and any(_is_unwritten(each).any() for each in arrays)
    }
    if not suspects:
        return
    again = _run_for_npu(source, each_rank, arch, blocks, None, _OTHER_FILLER).outputs
    for position in sorted(suspects.keys() & again.keys()):
        pairs = zip(suspects[position], again[position], strict=True)
        masks = (_is_unwritten(x) & _is_unwritten(y, _OTHER_FILLER) for x, y in pairs)
        if count := sum(int(mask.sum()) for mask in masks):
            name = source.signature.tensors[position].name
            yield (
                f"{count} elements of {name} are not written, so a call leaves them undefined. If "
                "that is meant, pass it"
            )


def simulate(
    source: Source,
    bound: Mapping[str, Any],
    arch: str,
    ranks: int,
    blocks: int,
    trace: Path | None = None,
    native: Mapping[str, Any] | None = None,
    is_compared: bool = False,
) -> Simulation:
    """`native` is what a call on this CPU would have bound. If the outputs are compared with a
    reference, that decides which of their elements must be written."""
    signature, each_rank = source.signature, _each_rank(source, bound, ranks)
    on_cpu = []
    if native is not None:
        # A workspace has been sized by these, so a call would be given them too.
        sized = {name for spec in signature.given for x in spec.extents for name in x.code.co_names}
        kept = {name: value for name, value in each_rank[0].constants.items() if name in sized}
        on_cpu = _each_rank(source, {**native, **kept}, ranks)
        # Some layouts allow less than the dense copies that the simulator gets.
        for layouts in {each.layouts for each in on_cpu if set(each.layouts) != {None}}:
            _program.trace(source, "cpu", on_cpu[0].dtypes, on_cpu[0].constants, layouts)
    result = _run_for_npu(source, each_rank, arch, blocks, trace)
    if not is_compared:
        texts = _left_out(source, each_rank, arch, blocks, result)
        result.findings.extend(_in_definition(source, text) for text in texts)
    if on_cpu:
        _check_native(source, each_rank, on_cpu, blocks, result)
    outputs = [each if ranks > 1 else each[0] for each in result.outputs.values()]
    return Simulation(
        tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None,
        result.findings,
        result.remarks,
    )
