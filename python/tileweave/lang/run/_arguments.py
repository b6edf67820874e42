"""Checks the arguments of a launch, alike for a CPU and for the simulator."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileweave.lang.front._program import Layout
from tileweave.lang.front._signature import Signature, Types
from tileweave.lang.ops._dtypes import packed
from tileweave.lang.run import _arrays

# With fewer elements in all tensors, waking a thread takes longer than the work is likely to.
_FEW_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class Arguments:
    signature: Signature
    #: For each tensor, or None if it is not given.
    given: list[_arrays.Description | None]
    dtypes: Types
    #: The values of all names.
    sizes: dict[str, Any]

    @classmethod
    def of(cls, signature: Signature, bound: Mapping[str, Any]) -> Arguments:
        given = [
            None
            if (array := bound.get(spec.name)) is None
            else _arrays.describe(array, f"{signature.name}: {spec.name}")
            for spec in signature.tensors
        ]
        sizes = signature.solve([each and each.shape for each in given], bound)
        for name, kind in signature.scalars.items():
            sizes[name] = kind(sizes[name])
            if kind is int and not -(1 << 63) <= sizes[name] < 1 << 63:
                raise ValueError(f"{signature.name}: {name} is {sizes[name]}, but must fit 64 bits")
        for name in signature.constants:
            try:
                hash(sizes[name])
            except TypeError as error:
                raise TypeError(
                    f"{signature.name}: constants must be hashable, and {name} is not: {error}"
                ) from None
        for spec, each in zip(signature.outputs, given[len(signature.inputs) :], strict=True):
            if each and each.repeats_elements():
                raise ValueError(
                    f"{signature.name}: the elements of the output {spec.name} overlap"
                )
            if isinstance(array := bound.get(spec.name), np.ndarray) and not array.flags.writeable:
                raise ValueError(f"{signature.name}: the output {spec.name} is read-only")
        return cls(signature, given, signature.dtypes([x and x.dtype for x in given]), sizes)

    @property
    def constants(self) -> dict[str, Any]:
        return {name: self.sizes[name] for name in self.signature.constants}

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return tuple(each and each.layout() for each in self.given)

    @property
    def strides(self) -> dict[str, int]:
        """By the names that a program has for them."""
        pairs = zip(self.signature.tensors, self.given, strict=True)
        strides = {spec.name: given.strides for spec, given in pairs if given}
        return {f"{name}.{axis}": x for name in strides for axis, x in enumerate(strides[name])}

    @property
    def is_tiny(self) -> bool:
        specs = [
            spec for spec, dtype in zip(self.signature.tensors, self.dtypes, strict=True) if dtype
        ]
        return sum(math.prod(spec.shape(self.sizes)) for spec in specs) < _FEW_ELEMENTS

    @property
    def uses_torch(self) -> bool:
        arrays = [self.sizes.get(spec.name) for spec in self.signature.tensors]
        return any(_arrays.is_torch(each) or _arrays.is_packed(each) for each in arrays)


class Overlaps:
    """What depends on addresses: no given output shares a byte with another tensor."""

    def __init__(self, arguments: Arguments) -> None:
        self._signature = signature = arguments.signature
        given = {i: x for i, x in enumerate(arguments.given) if x and x.dtype is not packed}
        self._given = {i: each for i, each in given.items() if 0 not in each.shape}
        spans = {i: each.span() for i, each in self._given.items()}
        #: With the distances from the first to the second between which their spans meet.
        self.pairs = [
            (i, j, low - end, high - begin)
            for i, (low, high) in spans.items()
            for j, (begin, end) in spans.items()
            if j < i >= len(signature.inputs)
        ]
        # For each pair, the last distance at which the two were found to interleave.
        self._apart: dict[tuple[int, int], int] = {}

    def check(self, i: int, j: int, distance: int) -> None:
        if self._apart.get((i, j)) != distance and self._given[i].overlaps(
            self._given[j], distance
        ):
            output, other = (self._signature.tensors[at].name for at in (i, j))
            raise ValueError(f"{self._signature.name}: the output {output} overlaps {other}")
        self._apart[i, j] = distance
