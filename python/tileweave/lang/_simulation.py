"""Runs a kernel in the simulator, as an NPU would."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tileweave import sim
from tileweave.lang import _arrays, _program, _split
from tileweave.lang._dtypes import DType
from tileweave.lang._native import shape_of
from tileweave.lang._program import Source
from tileweave.lang._trace import KernelError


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


def simulate(
    source: Source,
    bound: Mapping[str, Any],
    arch: str,
    ranks: int,
    blocks: int,
    trace: Path | None = None,
) -> Simulation:
    signature, each_rank = source.signature, []
    for name in signature.positional:
        if isinstance(bound.get(name), list) and len(bound[name]) != ranks:
            raise ValueError(f"{name} is a list of {len(bound[name])}, but there are {ranks} ranks")
    for rank in range(ranks):
        own = {
            name: value[rank] if isinstance(value, list) else value for name, value in bound.items()
        }
        arrays = {
            spec.name: _arrays.as_numpy(own[spec.name], spec.name)
            for spec in signature.tensors
            if own.get(spec.name) is not None
        }
        given = [
            _arrays.describe(arrays[spec.name], spec.name) if spec.name in arrays else None
            for spec in signature.tensors
        ]
        sizes = signature.solve(
            [each and each.shape for each in given], own | arrays | {"rank": rank, "ranks": ranks}
        )
        dtypes = signature.dtypes([each and each.dtype for each in given])
        each_rank.append(
            sizes
            | {
                spec.name: unwritten(spec.shape(sizes), dtype)
                for spec, dtype in zip(signature.tensors, dtypes, strict=True)
                if dtype and spec.name not in arrays
            }
        )
    constants = {name: each_rank[0][name] for name in signature.constants}
    program = _program.trace(source, arch, dtypes, constants)
    try:
        detours = _split.place_on_cores(program, arch)
    except _split.CannotSplitError:
        # One core then does all, which only A5 has the paths for.
        program, detours = _program.trace(source, "a5", dtypes, constants), []
    for shared in program.tensors + program.signals + program.agreed:
        shapes = [shape_of(shared, sizes) for sizes in each_rank]
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError(
                f"{shared.pointer.name or 'what agree() is given'} must have one shape on all "
                f"ranks, but has {shapes}"
            )
    arguments: list[Any] = [
        None if each_rank[0].get(name) is None else [sizes[name] for sizes in each_rank]
        for name in [*(spec.name for spec in signature.tensors), *program.words]
    ]
    arguments += [None] * len(program.tensors)
    arguments += [
        np.zeros(math.prod(shape_of(each, each_rank[0])), np.int32) for each in program.signals
    ]
    arguments += ["context"] * source.collective + [None] * len(detours)
    if ranks == 1:
        arguments = [each[0] if isinstance(each, list) else each for each in arguments]
    wanted = range(len(signature.inputs), len(signature.tensors))
    with tempfile.TemporaryDirectory(prefix="tileweave-kernel-") as folder:
        path = Path(folder) / "kernel.pto"
        path.write_text(str(program.builder))
        try:
            result = sim.run(
                path,
                arguments,
                outputs=wanted,
                ranks=ranks,
                blocks=blocks,
                flags=["--enable-insert-sync", *([f"--trace={trace}"] if trace else [])],
            )
        except RuntimeError as error:
            raise KernelError(str(error)) from None
    outputs = list(result.outputs.values())
    return Simulation(
        tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None,
        result.findings,
        result.remarks,
    )
