"""Launches a kernel on this CPU. All that follows from shapes and types is worked out once."""

from __future__ import annotations

import ctypes
import math
import numbers
import struct
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tileweave.lang import _arrays, _program, _runtime, _toolchain
from tileweave.lang._program import Program, Source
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


def _exactly(value: Any) -> object:
    """A key that tells apart constants that are equal, such as 1 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return tuple(map(_exactly, value))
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
    # For each tensor that is given, if any output is.
    spans: dict[int, tuple[int, int]]
    uses_torch: bool


class Launcher:
    def __init__(self, source: Source) -> None:
        self._source, self._signature = source, source.signature
        self._name = ctypes.create_string_buffer(source.signature.name.encode())
        self._tensors = [spec.name for spec in source.signature.tensors]
        self._fixed = [
            name for name, kind in source.signature.scalars.items() if kind is int
        ] + source.signature.constants
        self._compiled: dict[object, tuple[Program, int]] = {}
        self._plans: dict[object, _Plan] = {}

    def _compile(self, dtypes: Any, constants: dict[str, Any], layouts: Any) -> tuple[Program, int]:
        key = (dtypes, _exactly(tuple(constants.values())), layouts)
        if key not in self._compiled:
            program = _program.trace(self._source, "cpu", dtypes, constants, layouts)
            # ctypes never unloads a library.
            library = ctypes.CDLL(str(_toolchain.native_library(str(program.builder))))
            self._compiled[key] = (
                program,
                ctypes.addressof(ctypes.c_int64.in_dll(library, "tileweave_kernel")),
            )
        return self._compiled[key]

    def _make_plan(self, bound: dict[str, Any]) -> _Plan:
        signature, arrays = self._signature, [bound.get(name) for name in self._tensors]
        given = [
            None if array is None else _arrays.describe(array, f"{signature.name}: {name}")
            for name, array in zip(self._tensors, arrays, strict=True)
        ]
        sizes = signature.solve([each and each.shape for each in given], bound)
        sizes |= {name: int(sizes[name]) for name, kind in signature.scalars.items() if kind is int}
        dtypes = signature.dtypes([each and each.dtype for each in given])
        constants = {name: sizes[name] for name in signature.constants}
        program, image = self._compile(
            dtypes, constants, tuple(each and each.layout() for each in given)
        )
        uses_torch, fresh = any(map(_arrays.is_torch, arrays)), {}
        for position, (spec, each) in enumerate(zip(signature.tensors, given, strict=True)):
            if (dtype := dtypes[position]) is None:
                continue
            if each is None:
                fresh[position] = spec.shape(sizes), _arrays.native_dtype(dtype, uses_torch)
            elif spec in signature.outputs and each.repeats_elements():
                raise ValueError(
                    f"{signature.name}: the elements of the output {spec.name} overlap"
                )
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
            self._source.identity(dtypes, constants, shapes),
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
        header[_BLOCKS] = int(elements < _FEW_ELEMENTS and not self._source.collective)
        floats = {
            _HEADER + len(arrays) + i: name
            for i, name in enumerate(program.words)
            if signature.scalars.get(name) is float
        }
        packer = struct.Struct(
            "".join("d" if i in floats else "q" for i in range(_HEADER + len(arguments)))
        )
        spans = {
            i: each.span()
            for i, each in enumerate(given)
            if each and len(fresh) < len(signature.outputs)
        }
        return _Plan(header + arguments, packer, fresh, floats, spans, uses_torch)

    def most_symmetric_bytes(self) -> int:
        """Of the launches so far."""
        return max((plan.words[_SYMMETRIC_BYTES] for plan in self._plans.values()), default=0)

    def _check_outputs(self, plan: _Plan, arrays: list[Any], addresses: list[int]) -> None:
        for i, (low, high) in plan.spans.items():
            if i < len(self._signature.inputs):
                continue
            if _arrays.is_torch(arrays[i]):
                sys.modules["torch"].autograd.graph.increment_version(arrays[i])
            elif not arrays[i].flags.writeable:
                raise ValueError(
                    f"{self._signature.name}: the output {self._tensors[i]} is read-only"
                )
            for j, (begin, end) in plan.spans.items():
                if i != j and max(addresses[i] + low, addresses[j] + begin) < min(
                    addresses[i] + high, addresses[j] + end
                ):
                    raise ValueError(
                        f"{self._signature.name}: the output {self._tensors[i]} overlaps "
                        f"{self._tensors[j]}"
                    )

    def prepare(
        self, bound: dict[str, Any], blocks: int | None, job: _runtime.Job | None
    ) -> tuple[bytes, list[Any]]:
        """The KernelCall, and the outputs."""
        arrays = [bound.get(name) for name in self._tensors]
        prints = [(None, 0) if array is None else _arrays.fingerprint(array) for array in arrays]
        key = (job, *[each[0] for each in prints], *map(_exactly, map(bound.get, self._fixed)))
        try:
            plan = self._plans.get(key)
        except TypeError as error:
            raise TypeError(
                f"{self._signature.name}: constants must be hashable: {error}"
            ) from None
        if plan is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._make_plan(
                bound | ({"rank": job.rank, "ranks": job.size} if job else {})
            )
        addresses = [each[1] for each in prints]
        if plan.spans:
            self._check_outputs(plan, arrays, addresses)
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
