"""Checks the arguments of a launch, alike for a CPU and for the simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tileweave.lang import _arrays
from tileweave.lang._program import Layout
from tileweave.lang._signature import Signature, Types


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
        return cls(signature, given, signature.dtypes([x and x.dtype for x in given]), sizes)

    @property
    def constants(self) -> dict[str, Any]:
        return {name: self.sizes[name] for name in self.signature.constants}

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return tuple(each and each.layout() for each in self.given)


class OutputCheck:
    """What depends on more than shapes: the given outputs are writable, and overlap nothing."""

    def __init__(self, arguments: Arguments) -> None:
        self._signature = signature = arguments.signature
        given = {i: each for i, each in enumerate(arguments.given) if each}
        self.outputs = [i for i in given if i >= len(signature.inputs)]
        spans = {i: each.span() for i, each in given.items() if 0 not in each.shape}
        # With the distances from the first to the second at which their spans meet.
        self._pairs = [
            (i, j, low - end, high - begin)
            for i, (low, high) in spans.items()
            for j, (begin, end) in spans.items()
            if j < i and i in self.outputs
        ]
        self._given = given
        # For each pair, the last distance at which the two were found to interleave.
        self._apart: dict[tuple[int, int], int] = {}

    def __call__(self, arrays: Sequence[Any], addresses: Sequence[int]) -> None:
        for i in self.outputs:
            if not _arrays.is_torch(arrays[i]) and not arrays[i].flags.writeable:
                raise self._error(i, "is read-only")
        for i, j, least, most in self._pairs:
            distance = addresses[j] - addresses[i]
            if least < distance < most and self._apart.get((i, j)) != distance:
                if self._given[i].overlaps(self._given[j], distance):
                    raise self._error(i, f"overlaps {self._signature.tensors[j].name}")
                self._apart[i, j] = distance

    def _error(self, index: int, fault: str) -> ValueError:
        signature = self._signature
        return ValueError(f"{signature.name}: the output {signature.tensors[index].name} {fault}")
