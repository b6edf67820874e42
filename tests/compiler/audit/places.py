"""The bytes that tiles and windows name."""

import dataclasses
import functools
import math
import re
from typing import NamedTuple

import numpy as np

# A pointer is its argument's number times this, plus an offset.
ARGUMENT = 1 << 40


def width_of(kind):
    return int(re.search(r"[x<](?:bf|f|ui|i)(\d+)", kind)[1]) // 8


class Runs:
    """Sorted ranges of bytes. Equal ones are one object, so their overlaps can be remembered."""

    def __init__(self, starts, length):
        starts = np.unique(starts)
        apart = np.flatnonzero(starts[1:] > starts[:-1] + length)
        self.begins, self.ends = starts[np.r_[0, apart + 1]], starts[np.r_[apart, -1]] + length
        self.low, self.high = int(self.begins[0]), int(self.ends[-1])
        self.size = int((self.ends - self.begins).sum())


@functools.lru_cache(1 << 16)
def meet(a, b, shift):
    following = np.searchsorted(a.ends, b.begins + shift, side="right")
    within = following < len(a.ends)
    return bool((a.begins[following[within]] < b.ends[within] + shift).any())


class Place(NamedTuple):
    # A core and a space, or the number of an argument.
    memory: object
    address: int
    runs: Runs

    def span(self):
        return self.address + self.runs.low, self.address + self.runs.high

    def overlaps(self, other):
        shift, a, b = other.address - self.address, self.runs, other.runs
        return a.low < b.high + shift and b.low + shift < a.high and meet(a, b, shift)


@functools.cache
def layout_of(kind, arch):
    """The offset of each element of a tile."""
    rows, cols = map(int, re.search(r"(\d+)x(\d+)x", kind).groups())
    width = width_of(kind)
    box = (16, 16 if "fractal=1024" in kind else 32 // width) if "slayout" in kind else (1, 1)
    # Which of the axes (row of boxes, row, column of boxes, column) lie where in memory.
    outer, inner = (0, 2), (1, 3)
    if "slayout=col_major" in kind:
        box, inner = box[::-1], (3, 1)
    if arch == "a5" if "<left" in kind else "blayout=col_major" in kind:
        outer = (2, 0)
    shape = np.array([-(-rows // box[0]), box[0], -(-cols // box[1]), box[1]])
    order = [*outer, *inner]
    offsets = np.arange(shape.prod()).reshape(shape[order]).transpose(np.argsort(order))
    return width * offsets.reshape(shape[0] * box[0], -1)[:rows, :cols]


@functools.cache
def tile_runs(kind, arch, row, col, rows, cols):
    offsets = layout_of(kind, arch)[row : row + rows, col : col + cols]
    return Runs(offsets, width_of(kind)) if offsets.size else None


@functools.cache
def bytes_runs(count):
    return Runs([0], count)


@dataclasses.dataclass
class Tile:
    memory: tuple
    address: int
    # Of the whole, if this is a part that starts at `corner`.
    kind: str
    arch: str
    shape: tuple
    valid: tuple
    corner: tuple = (0, 0)

    @property
    def space(self):
        return self.memory[1]

    def place(self, extents=None, at=(0, 0)):
        start = (a + b for a, b in zip(self.corner, at, strict=True))
        runs = tile_runs(self.kind, self.arch, *start, *(extents or self.valid))
        return runs and Place(self.memory, self.address, runs)

    def element(self, offset):
        width = width_of(self.kind)
        start = int(layout_of(self.kind, self.arch)[self.corner])
        offset %= math.prod(self.shape)
        return Place(self.memory, self.address + start + offset * width, bytes_runs(width))


@functools.cache
def window_runs(shape, strides, width, rows, cols):
    starts = np.zeros(1, np.int64)
    for extent, stride in zip(shape[:-1], strides, strict=False):
        starts = np.add.outer(starts, stride * np.arange(min(extent, rows))).ravel()[:rows]
    offsets = np.add.outer(starts, strides[-1] * np.arange(min(shape[-1], cols)))
    return Runs(width * offsets, width) if offsets.size else None


def global_place(pointer, runs):
    return runs and Place(round(pointer / ARGUMENT), pointer, runs)


class Window(NamedTuple):
    pointer: int
    shape: tuple
    strides: tuple
    width: int

    def extents(self):
        return math.prod(self.shape[:-1]), self.shape[-1]

    def place(self, extents=None):
        return global_place(self.pointer, window_runs(*self[1:], *(extents or self.extents())))

    def paired_with(self, tile):
        """What a transfer moves here, and the extents of what it moves in the tile."""
        if math.prod(self.shape) == math.prod(tile.valid):
            return self.place(), tile.valid
        shape = list(self.shape)
        if "slayout" not in tile.kind:
            along = -2 if "col_major" in tile.kind and len(shape) > 1 else -1
            shape[along] = tile.valid[along]
        moved = self._replace(shape=(*shape,))
        return moved.place(tile.valid), (*map(min, moved.extents(), tile.valid),)
