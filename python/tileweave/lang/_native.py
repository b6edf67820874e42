"""Launches a kernel on this CPU. All that follows from shapes and types is worked out once."""

from __future__ import annotations

import ctypes
import math
import numbers
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tileweave.lang import _arrays, _program, _runtime, _toolchain
from tileweave.lang._arguments import Arguments, OutputCheck
from tileweave.lang._program import Program, Source
from tileweave.lang._reads import Reads
from tileweave.lang._trace import Shared

_MAX_PLANS = 1024
_ALIGNMENT = 64
# With fewer elements in all tensors, waking a thread takes longer than the work is likely to.
_FEW_ELEMENTS = 1 << 14
_FUNCTIONS = {"floordiv": int.__floordiv__, "mod": int.__mod__, "min": min, "max": max}
# Of the words of a KernelCall.
_JOB, _PARALLEL, _THREADS, _BLOCKS, _SYMMETRIC_BYTES, _HEADER = 2, 3, 4, 5, 7, 12


def shape_of(shared: Shared, sizes: Mapping[str, Any]) -> list[int]:
    shape = [
        eval(extent, {"__builtins__": {}, **_FUNCTIONS}, dict(sizes)) for extent in shared.extents
    ]
    if min(shape, default=0) < 0:
        raise ValueError(
            f"{shared.pointer.name or 'a symmetric tensor'} would have the shape {shape}"
        )
    return shape


def exactly(value: Any) -> object:
    """A key that tells apart constants that are equal, such as 1 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return tuple(map(exactly, value))
    return (
        value
        if type(value) is int
        else (type(value), value, isinstance(value, numbers.Number) and repr(value))
    )


def _offsets(shared: Sequence[Shared], sizes: Mapping[str, Any], alignment: int) -> list[int]:
    """One more than there are arrays: the last is the total."""
    offsets = [0]
    for each in shared:
        offsets.append(
            offsets[-1]
            + -(-math.prod(shape_of(each, sizes)) * each.element_bytes // alignment) * alignment
        )
    return offsets


@dataclass
class _Plan:
    words: list[Any]
    packer: struct.Struct
    # By position: the shape and type of each output to allocate, and the name of each float.
    fresh: dict[int, tuple[tuple[int, ...], Any]]
    floats: dict[int, str]
    # If any output is given.
    check: OutputCheck | None
    uses_torch: bool
    is_current: Callable[[], bool]


class _Compiled(NamedTuple):
    program: Program
    image: int
    reads: Reads


class Launcher:
    def __init__(self, source: Source) -> None:
        self._source, self._signature = source, source.signature
        self._name = ctypes.create_string_buffer(source.signature.name.encode())
        self._tensors = [spec.name for spec in source.signature.tensors]
        self._fixed = [
            name for name, kind in source.signature.scalars.items() if kind is int
        ] + source.signature.constants
        # By types, constants and layouts: the latest; and also by all that it has read.
        self._latest: dict[object, _Compiled] = {}
        self._compiled: dict[object, _Compiled] = {}
        self._plans: dict[object, _Plan] = {}

    def _compile(self, arguments: Arguments) -> _Compiled:
        constants, layouts = arguments.constants, arguments.layouts
        key = (arguments.dtypes, exactly(tuple(constants.values())), layouts)
        if (known := self._latest.get(key)) and known.reads.are_unchanged():
            return known
        reads = self._source.reads(constants)
        if (known := self._compiled.get((key, reads.key()))) is None:
            program = _program.trace(self._source, "cpu", arguments.dtypes, constants, layouts)
            # Its Python may have changed something itself, as by filling a cache.
            reads = reads if reads.are_unchanged() else self._source.reads(constants)
            # ctypes never unloads a library.
            library = ctypes.CDLL(str(_toolchain.native_library(program.text())))
            image = ctypes.addressof(ctypes.c_int64.in_dll(library, "tileweave_kernel"))
            known = self._compiled[key, reads.key()] = _Compiled(program, image, reads)
        self._latest[key] = latest = known._replace(reads=reads)
        return latest

    def _make_plan(self, bound: dict[str, Any]) -> _Plan:
        signature, arrays = self._signature, [bound.get(name) for name in self._tensors]
        checked = Arguments.of(signature, bound)
        given, dtypes, sizes = checked.given, checked.dtypes, checked.sizes
        program, image, reads = self._compile(checked)
        uses_torch, fresh = any(map(_arrays.is_torch, arrays)), {}
        for position, (spec, each) in enumerate(zip(signature.tensors, given, strict=True)):
            if (dtype := dtypes[position]) is None:
                continue
            if each is None:
                fresh[position] = spec.shape(sizes), _arrays.native_dtype(dtype, uses_torch)
            else:
                sizes |= {f"{spec.name}.{axis}": stride for axis, stride in enumerate(each.strides)}
        tensors, signals = (
            _offsets(program.tensors, sizes, _ALIGNMENT),
            _offsets(program.signals, sizes, 4),
        )
        first = len(arrays) + len(program.words)
        arguments = (
            [0] * len(arrays)
            + [sizes[name] for name in program.words]
            + tensors[:-1]
            + signals[:-1]
            + [0] * self._source.collective
        )
        shapes = [
            (each.element_bytes, shape_of(each, sizes))
            for each in program.tensors + program.signals + program.agreed
        ]
        header = [
            image,
            ctypes.addressof(self._name),
            0,
            0,
            0,
            0,
            _program.identity(reads, dtypes, checked.constants, shapes),
            tensors[-1],
            signals[-1] // 4,
            first,
            len(program.tensors),
            len(arguments),
        ]
        elements = sum(
            math.prod(spec.shape(sizes))
            for spec, dtype in zip(signature.tensors, dtypes, strict=True)
            if dtype
        )
        is_tiny = elements < _FEW_ELEMENTS and not self._source.collective
        header[_BLOCKS] = int(is_tiny or program.sharing.is_alone)
        floats = {
            _HEADER + len(arrays) + i: name
            for i, name in enumerate(program.words)
            if signature.scalars.get(name) is float
        }
        packer = struct.Struct(
            "".join("d" if i in floats else "q" for i in range(_HEADER + len(arguments)))
        )
        check = OutputCheck(checked) if len(fresh) < len(signature.outputs) else None
        return _Plan(
            header + arguments, packer, fresh, floats, check, uses_torch, reads.are_unchanged
        )

    def most_symmetric_bytes(self) -> int:
        """Of the launches so far."""
        plans = list(self._plans.values())
        return max((plan.words[_SYMMETRIC_BYTES] for plan in plans), default=0)

    def prepare(
        self, bound: dict[str, Any], blocks: int | None, job: _runtime.Job | None
    ) -> tuple[bytes, list[Any]]:
        """The KernelCall, and the outputs."""
        arrays, addresses = [], []
        parts: list[object] = [job]
        for name in self._tensors:
            array = bound.get(name)
            description, address = (None, 0) if array is None else _arrays.fingerprint(array)
            arrays.append(array)
            addresses.append(address)
            parts.append(description)
        for name in self._fixed:
            value = bound.get(name)
            parts.append(value if type(value) is int else exactly(value))
        key = tuple(parts)
        try:
            plan = self._plans.get(key)
        except TypeError:
            # Making one says which constant is not hashable.
            plan = None
        if plan is None or not plan.is_current():
            plan = self._make_plan(bound | ({"rank": job.rank, "ranks": job.size} if job else {}))
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        if plan.check:
            plan.check(arrays, addresses)
            for position in plan.check.outputs if plan.uses_torch else ():
                if _arrays.is_torch(arrays[position]):
                    sys.modules["torch"].autograd.graph.increment_version(arrays[position])
        for position, (shape, dtype) in plan.fresh.items():
            array = arrays[position] = _arrays.empty(shape, dtype)
            addresses[position] = array.data_ptr() if plan.uses_torch else _arrays.address_of(array)
        words = plan.words.copy()
        words[_HEADER : _HEADER + len(addresses)] = addresses
        for position, name in plan.floats.items():
            words[position] = float(bound[name])
        if plan.uses_torch and (parallel := _runtime.torch_parallel_region()):
            words[_PARALLEL], words[_THREADS] = parallel, sys.modules["torch"].get_num_threads()
        if job is not None:
            words[_JOB] = job.address
        if blocks is not None:
            words[_BLOCKS] = checked_blocks(blocks)
        return plan.packer.pack(*words), arrays[len(self._signature.inputs) :]


def checked_blocks(blocks: Any) -> int:
    if not hasattr(blocks, "__index__") or not 1 <= blocks < 1 << 31:
        raise ValueError(f"blocks is {blocks!r}, but must be an integer from 1 to 2^31 - 1")
    return int(blocks)
