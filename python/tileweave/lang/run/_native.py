"""Launches a kernel on this CPU. All that follows from shapes and types is worked out once."""

import array
import ctypes
import dataclasses
import functools
import itertools
import math
import numbers
import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tileweave.lang.front import _program
from tileweave.lang.front._program import Program, Source
from tileweave.lang.front._reads import Reads
from tileweave.lang.ops._trace import Shared
from tileweave.lang.run import _arrays, _runtime, _toolchain, _tuning
from tileweave.lang.run._arguments import Arguments, Overlaps

_MAX_PLANS = 1024
_ALIGNMENT = 64
_FUNCTIONS = {"floordiv": int.__floordiv__, "mod": int.__mod__, "min": min, "max": max}
# The limits of src/python/launcher.cc, and the words of a KernelCall.
_MAX_SLOTS, _MAX_WORDS, _HEADER = 256, 4096, 12
#: What the extension needs of NumPy, and of PyTorch once that has been met: its KnownField.
KNOWN: list[Any] = [np.ndarray, *[None] * 8]


def _meet_torch(torch: Any) -> None:
    tensor = torch.Tensor
    KNOWN[1:4] = tensor, torch.nn.Parameter, tensor.__dlpack_c_exchange_api__
    KNOWN[4:7] = torch.get_num_threads, torch._C._increment_version, torch.is_grad_enabled
    KNOWN[7:] = "requires_grad", tensor.is_neg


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
        return type(value), *map(exactly, value)
    says_more = isinstance(value, numbers.Number) or dataclasses.is_dataclass(value)
    return type(value), value, says_more and repr(value)


def _offsets(shared: Sequence[Shared], sizes: Mapping[str, Any], alignment: int) -> list[int]:
    """One more than there are arrays: the last is the total."""
    offsets = [0]
    for each in shared:
        offsets.append(
            offsets[-1]
            + -(-math.prod(shape_of(each, sizes)) * each.element_bytes // alignment) * alignment
        )
    return offsets


def _words(values: Iterable[int]) -> bytes:
    return array.array("q", values).tobytes()


class _Plan(NamedTuple):
    """The extension reads the first fields, by its PlanField."""

    #: A KernelCall and its arguments, without the addresses.
    words: bytes
    #: The slot and the word of each float that is given.
    floats: bytes
    #: For each output, None if it is given.
    makers: tuple[Callable[[], Any] | None, ...]
    pairs: bytes
    check: Callable[[int, int, int], None]
    is_current: Callable[[], bool]
    #: The slots of the outputs whose version PyTorch counts.
    touched: bytes
    symmetric_bytes: int
    #: Its key has their addresses.
    types: list[object]


class _Compiled(NamedTuple):
    program: Program
    image: int
    reads: Reads


class Launcher:
    def __init__(self, source: Source, defaults: Callable[[], _tuning.Defaults]) -> None:
        self._source, self._signature, self._defaults = source, source.signature, defaults
        signature = source.signature
        self._name = ctypes.create_string_buffer(signature.name.encode())
        # By types, constants and layouts: the latest; and also by all that it has read.
        self._latest: dict[object, _Compiled] = {}
        self._compiled: dict[object, _Compiled] = {}
        self._plans: dict[bytes, _Plan] = {}
        # A number for each thing that the extension cannot describe.
        self._numbers: dict[object, int] = {}
        self._counter = itertools.count()
        names = [*signature.positional, *signature.constants, "blocks", "group"]
        if len(names) > _MAX_SLOTS:
            raise ValueError(f"{signature.name} has more than {_MAX_SLOTS - 2} parameters")
        self._slots = {name: index for index, name in enumerate(names)}
        tensors = len(signature.tensors)
        kinds = "t" * tensors + "".join(
            "f" if signature.scalars.get(name) is float else "o" for name in names[tensors:]
        )
        #: For the extension, by its LauncherField.
        counts = len(signature.positional), len(signature.inputs), tensors
        callbacks = self._make_plan, self._identify, _runtime.check
        self.state = self._slots, kinds.encode(), *counts, self._plans, *callbacks

    def _identify(self, value: Any, is_tensor: bool) -> tuple[int, int, bool]:
        """A number for all that a plan depends on, the address, and whether it needs a gradient."""
        if KNOWN[1] is None and _arrays.is_torch(value):
            _meet_torch(sys.modules["torch"])
        facts, address = _arrays.fingerprint(value) if is_tensor else (exactly(value), 0)
        try:
            number = self._numbers.setdefault(facts, next(self._counter))
        except TypeError:
            # Making a plan says which constant is not hashable.
            number = -1
        return number, address, is_tensor and _arrays.is_torch(value) and value.requires_grad

    def _compile(self, arguments: Arguments) -> _Compiled:
        constants, layouts = arguments.constants, arguments.layouts
        key = (arguments.dtypes, exactly(tuple(constants.values())), layouts)
        if (known := self._latest.get(key)) and known.reads.are_unchanged():
            return known
        reads = self._source.reads(constants)
        if (known := self._compiled.get((key, reads.key()))) is None:
            program = _program.trace(self._source, arguments.dtypes, constants, layouts)
            # Its Python may have changed something itself, as by filling a cache.
            reads = reads if reads.are_unchanged() else self._source.reads(constants)
            # ctypes never unloads a library.
            library = ctypes.CDLL(str(_toolchain.native_library(program.text())))
            image = ctypes.addressof(ctypes.c_int64.in_dll(library, "tileweave_kernel"))
            known = self._compiled[key, reads.key()] = _Compiled(program, image, reads)
        self._latest[key] = latest = known._replace(reads=reads)
        return latest

    def _make_plan(
        self,
        key: bytes,
        positional: Sequence[Any],
        keywords: Mapping[str, Any],
        place: _runtime.Place | None,
    ) -> _Plan:
        signature, tuned = self._signature, self._defaults()
        keywords, defaults = dict(keywords), tuned.current()
        blocks, group = keywords.pop("blocks", None), keywords.pop("group", None)
        refuse_group(self._source, group)
        given = signature.bind(positional, keywords, {})
        arguments = Arguments.of(
            signature, defaults | given | ({"rank": place[1], "ranks": place[2]} if place else {})
        )
        compiled, overlaps, sizes = self._compile(arguments), Overlaps(arguments), arguments.sizes
        tests = [compiled.reads.are_unchanged]
        tests += [lambda: tuned.current() is defaults] * tuned.is_tuned
        is_alone = compiled.program.sharing.is_alone or (arguments.is_tiny and not place)
        borrows = arguments.uses_torch or bool(place and place[3])
        if borrows:
            _meet_torch(sys.modules["torch"])
            # Where a tensor may have a tangent, each launch is checked anew.
            forward = sys.modules["torch"].autograd.forward_ad
            tests.append(lambda: forward._current_level < 0)
        count = int(is_alone) if blocks is None else checked_blocks(blocks)
        words, symmetric_bytes = self._call(arguments, compiled, count, borrows and count != 1)
        floats = [name for name, kind in signature.scalars.items() if kind is float]
        floats = [name for name in floats if not isinstance(given.get(name, True), bool)]
        outputs = [
            (self._slots[spec.name], spec, given.get(spec.name)) for spec in signature.outputs
        ]
        plan = _Plan(
            words,
            _words(x for name in floats for x in (self._slots[name], _HEADER + self._slots[name])),
            tuple(
                _arrays.allocator(spec.shape(sizes), dtype, arguments.uses_torch)
                if value is None and (dtype := arguments.dtypes[slot])
                else None
                for slot, spec, value in outputs
            ),
            _words(itertools.chain(*overlaps.pairs)),
            overlaps.check,
            functools.reduce(lambda a, b: lambda: a() and b(), tests),
            _words(slot for slot, _, value in outputs if _arrays.is_torch(value)),
            symmetric_bytes,
            [each.dtype if isinstance(each, np.ndarray) else type(each) for each in given.values()],
        )
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
            self._numbers.clear()
        self._plans[key] = plan
        return plan

    def _call(
        self, arguments: Arguments, compiled: _Compiled, blocks: int, borrows: bool
    ) -> tuple[bytes, int]:
        """The words, and the bytes of symmetric memory."""
        (program, image, reads), sizes = compiled, arguments.sizes | arguments.strides
        tensors, signals = (
            _offsets(program.tensors, sizes, _ALIGNMENT),
            _offsets(program.signals, sizes, 4),
        )
        values = [0] * len(arguments.dtypes) + [sizes[name] for name in program.words]
        shared = tensors[:-1] + signals[:-1] + [0] * self._source.collective
        shapes = [
            (x.element_bytes, shape_of(x, sizes))
            for x in program.tensors + program.signals + program.agreed
        ]
        region = _runtime.torch_parallel_region() if borrows else 0
        known = _program.identity(reads, arguments.dtypes, arguments.constants, shapes)
        words = [image, ctypes.addressof(self._name), 0, region, 0, blocks, known]
        words += [tensors[-1], signals[-1] // 4, len(values), len(program.tensors)]
        words += [len(values + shared), *values, *shared]
        if len(words) > _MAX_WORDS:
            raise ValueError(f"{self._signature.name} needs more than {_MAX_WORDS} words to launch")
        return struct.pack(
            "".join("d" if isinstance(x, float) else "q" for x in words), *words
        ), tensors[-1]

    def prepare(self, given: Mapping[str, Any]) -> tuple[list[int], dict[str, int]]:
        """A launch for a host to repeat: its words, and which of them has each tensor or extent.

        The words of the tensors are 0. The host sees to it that no output overlaps another tensor.
        """
        arguments = Arguments.of(self._signature, self._defaults().current() | dict(given))
        compiled = self._compile(arguments)
        words, _ = self._call(arguments, compiled, int(compiled.program.sharing.is_alone), False)
        names = [*(spec.name for spec in self._signature.tensors), *compiled.program.words]
        return array.array("q", words).tolist(), {x: _HEADER + i for i, x in enumerate(names)}

    def most_symmetric_bytes(self) -> int:
        """Of the launches so far."""
        return max((plan.symmetric_bytes for plan in list(self._plans.values())), default=0)


def refuse_group(source: Source, group: Any) -> None:
    if group is not None and not source.collective:
        raise TypeError(f"{source.signature.name} is not collective, so it takes no group")


def checked_blocks(blocks: Any) -> int:
    if not hasattr(blocks, "__index__") or not 1 <= blocks < 1 << 31:
        raise ValueError(f"blocks is {blocks!r}, but must be an integer from 1 to 2^31 - 1")
    return int(blocks)
