"""A tensor's memory, as the simulator gets it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tileweave.lang.ops._dtypes import packed
from tileweave.lang.run._arrays import Description

# Wider gaps would show nothing more.
_MOST_ELEMENTS = 1 << 26


class Staged(NamedTuple):
    memory: Any
    like: Any
    #: In elements.
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Any, given: Description | None) -> Staged:
        """With the gaps that `given` has, or none. An axis that ran backwards runs forwards."""
        stored = array.view(np.uint8) if array.dtype == np.bool_ else array
        if given is None or given.dtype is packed or not array.size:
            dense = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
            return cls(np.ascontiguousarray(stored).reshape(-1), array, dense)
        strides, reach = list(map(abs, given.strides)), 1
        is_huge = np.dot(strides, array.shape) > max(_MOST_ELEMENTS, 4 * array.size)
        for axis in sorted(
            range(array.ndim), key=lambda axis: (axis != given.layout(), strides[axis])
        ):
            if is_huge or (min(given.strides) < 0 and given.repeats_elements()):
                strides[axis] = reach
            reach += strides[axis] * (array.shape[axis] - 1)
        staged = cls(np.zeros(reach, stored.dtype), array, tuple(strides))
        staged._window(staged.memory)[...] = array
        return staged

    def _window(self, memory: Any) -> Any:
        steps = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.like.shape, self.like.dtype, memory.view(np.uint8), 0, steps)

    def read(self, memory: Any) -> Any:
        return self._window(memory).copy()
