"""How far a right result may lie from the reference, given its type and the size of its terms.

The reference is any function, so the terms cannot be read off it. It is probed instead: called
again with each float of its inputs off by one rounding, up or down at random. An element then moves
by as much as the rounding of its terms could move it, whether those are large and cancel, or tiny.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tileweave.workflow import _data
from tileweave.workflow._cases import Case
from tileweave.workflow._design import CEILINGS
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder

#: Fewer elements may all be small by chance.
MANY = 64
_FP32_ROUNDING = 2**-24
# In roundings. exp() multiplies the error of its argument by up to 88, and a formula has a few.
# A sum that is taken term by term is off by 0.3 for each root of its length, and seldom by 2.5.
_CHAIN, _SUM = 256, 4
# An eighth of FP16's rounding, so that no sum is long enough to hide that.
_MOST_NOISE = 2**-14
# FP32 flushes what is tiny, and the reference has its own roundings.
_UNDERFLOW, _FP64_NOISE = 2**-100, 2**-48
# Below it, FP16 has no relative precision.
_LEAST_FLOOR = 2**-14
# Two terms that cancel move apart in every second probe.
_PROBES = 24
_SAMPLE = 1 << 16


def _is_float(value: Any) -> bool:
    """E8M0 holds exponents, which nothing rounds."""
    name = value.dtype.name if isinstance(value, np.ndarray) else ""
    return "float" in name and "e8m0" not in name


def _shaken(value: Any, step: float, rng: np.random.Generator) -> Any:
    if not _is_float(value):
        return value.copy() if isinstance(value, np.ndarray) else value
    wide = value.astype(np.float64 if value.itemsize == 8 else np.float32)
    wide *= np.array([1 - step, 1 + step], wide.dtype)[rng.integers(0, 2, wide.shape, np.uint8)]
    return wide


def _values(output: Any) -> Any:
    return np.asarray(np.ma.getdata(output), np.float64)


def _usual(sizes: Any) -> float:
    """The upper quartile. A value that fills much of an output, as 0 or a mask may, counts once."""
    if sizes.size < MANY:
        return float(sizes.max(initial=1))
    sample = sizes[np.random.default_rng(0).integers(0, sizes.size, min(sizes.size, _SAMPLE))]
    distinct = np.unique(sample.astype(np.float32))
    return float(distinct[(len(distinct) - 1) * 3 // 4])


@dataclass
class _Probes:
    #: For each rank and output, the farthest that each element has moved.
    moves: list[dict[str, Any]]
    count: int = 0


class Expected:
    """The reference's outputs for one call of a case, and their bounds."""

    def __init__(self, folder: Folder, case: Case, seed: int = 0) -> None:
        self._folder, self._case, self._seed = folder, case, seed
        arguments = self._arguments()
        self._shapes = [
            value.shape
            for own in arguments
            for value in own.values()
            if isinstance(value, np.ndarray)
        ]
        #: For each rank.
        self.outputs = _data.expected(folder, arguments)
        self._probes: dict[float, _Probes] = {}

    def _arguments(self) -> list[_data.Arguments]:
        case = self._case
        return [
            _data.arguments_of(self._folder, case, rank, self._seed) for rank in range(case.ranks)
        ]

    def _noise(self, count: int) -> float:
        """FP32's relative error, for the longest sum that `count` results may come from."""
        lengths = [max([*shape, math.prod(shape) // max(count, 1)]) for shape in self._shapes]
        terms = max(lengths, default=1) * self._case.ranks
        return min(_FP32_ROUNDING * (_CHAIN + _SUM * math.sqrt(terms)), _MOST_NOISE)

    def _probe(self, step: float, probes: _Probes) -> None:
        rng = np.random.default_rng(probes.count)
        probes.count += 1
        shaken = [
            {name: _shaken(value, step, rng) for name, value in own.items()}
            for own in self._arguments()
        ]
        try:
            results = _data.expected(self._folder, shaken)
        except Failure:
            # It reads its inputs' bits, so the bound rests on the output alone, and is tighter.
            probes.count = _PROBES
            return
        for moves, own, other in zip(probes.moves, self.outputs, results, strict=True):
            for name in (name for name in own if np.shape(own[name]) == np.shape(other[name])):
                moves[name] = np.fmax(moves[name], abs(_values(other[name]) - _values(own[name])))

    @np.errstate(all="ignore")
    def bounds(self, rank: int, name: str, errors: Any) -> Any:
        """For each element. Probes only widen them, so they stop once all `errors` are within."""
        design, wanted = self._folder.design, self.outputs[rank][name]
        dtype = design.dtype(design.outputs[name], self._case.choices)
        size = np.nan_to_num(abs(_values(wanted)), posinf=0)
        sizes = size[np.isfinite(_values(wanted)) & ~np.ma.getmaskarray(wanted)]
        largest, most = sizes.max(initial=0), CEILINGS.get(dtype.name, 0)
        floor = np.clip(largest, _LEAST_FLOOR, 1) if sizes.size >= MANY else 1
        tolerance = design.tolerances.get(dtype.name, most)
        ceiling = tolerance * np.maximum(size, floor)
        if not 0 < tolerance <= most:
            return ceiling

        info = ml_dtypes.finfo(_data.numpy_type(dtype))  # type: ignore[no-untyped-call]
        noise = self._noise(size.size)
        # A result of 16 bits may have terms of 16 bits, as the factors of a product must be.
        step = max(noise, float(info.eps))
        # What cancels within a formula, as in 1 - tanh(x), no probe of the inputs can show.
        least = noise * _usual(sizes) + _FP64_NOISE * min(largest, 1) + _UNDERFLOW
        rounding = float(info.eps) / 2 * np.maximum(size, float(info.smallest_normal)) + least
        # Only large terms pass the ceiling. A jump of the reference moves far, but is none.
        beyond = 0 if dtype.name in design.tolerances else noise
        if (errors > ceiling + beyond * largest).any():
            return ceiling + beyond * np.minimum(_usual(sizes), largest)
        probes = self._probes.setdefault(
            step, _Probes([dict.fromkeys(own, 0.0) for own in self.outputs])
        )
        while True:
            terms = np.maximum(size, probes.moves[rank][name] / step)
            bounds = np.minimum(
                rounding + step * terms, ceiling + beyond * np.minimum(terms, largest)
            )
            if probes.count == _PROBES or (errors <= bounds).all():
                return bounds
            self._probe(step, probes)
