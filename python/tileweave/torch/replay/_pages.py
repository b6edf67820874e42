"""The memory of a paged cache. Sequences take pages as they grow, and forks share the full ones."""

import contextlib
import copy
import ctypes
import mmap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tileweave._library import library
from tileweave.torch.replay._attention import PAGE
from tileweave.torch.replay._graph import Slab
from tileweave.torch.replay._states import State, joined


class Layout(NamedTuple):
    """A page holds PAGE tokens of every slab."""

    dtype: torch.dtype
    slabs: tuple[Slab, ...]
    #: Those that are [heads, width, PAGE], as a product takes keys fastest.
    transposed: frozenset[int]
    layers: tuple[tuple[int, tuple[int, int]], ...]
    #: Whether sequences also have recurrent states, which are not in pages.
    has_states: bool
    #: The slabs of which no token sees more than the last `window`.
    windowed: frozenset[int]
    window: int

    def offsets(self) -> list[int]:
        """In elements. The last is the size of a page."""
        offsets = [0]
        for slab in self.slabs:
            offsets.append(offsets[-1] + slab.heads * slab.width * PAGE)
        return offsets

    def views(self, memory: Tensor) -> list[Tensor]:
        """The slabs of some whole pages, each as [pages, heads, PAGE, width]."""
        offsets = self.offsets()
        pages, views = memory.view(-1, offsets[-1]), []
        for index, (heads, width, _) in enumerate(self.slabs):
            own = pages[:, offsets[index] : offsets[index + 1]]
            is_transposed = index in self.transposed
            view = own.unflatten(1, (heads, width, PAGE) if is_transposed else (heads, PAGE, width))
            views.append(view.mT if is_transposed else view)
        return views


@dataclass(eq=False)
class Sequence:
    pages: list[int] = field(default_factory=list)
    length: int = 0
    state: State | None = None
    #: So many of its first pages may have lost their windowed slabs.
    forgotten: int = 0


def available_memory() -> int:
    count = ctypes.c_size_t()
    if library().tileweave_available_memory(ctypes.byref(count)):
        raise OSError(library().tileweave_error().decode())
    return count.value


class Pages:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.page_bytes = layout.offsets()[-1] * layout.dtype.itemsize
        #: Recurrent states cannot take back a step that did not end, nor a window many.
        self.is_spoilt = False
        #: It changes as they grow.
        self.address = 0
        self._memory: mmap.mmap | None = None
        self._has_holes = False
        # For each page, how many sequences have it.
        self._users: list[int] = []
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._users)

    def require_whole(self) -> None:
        if self.is_spoilt:
            raise RuntimeError("a step on this cache was cut off, and has spoilt it")

    def __deepcopy__(self, _memo: dict[int, Any]) -> "Pages":
        self.require_whole()
        other = Pages(self.layout)
        if self._memory is not None:
            other._grow(len(self), len(self) * PAGE)
            ctypes.memmove(other.address, self.address, len(self) * self.page_bytes)
        other._users, other._free = copy.copy(self._users), copy.copy(self._free)
        return other

    def extend(self, counts: list[tuple[Sequence, int]]) -> None:
        """Gives each sequence room of its own for so many more tokens, or none of them any."""
        needed = sum(-(-(own.length + count) // PAGE) - len(own.pages) for own, count in counts)
        sharing = [own for own, _ in counts if own.length % PAGE and self._users[own.pages[-1]] > 1]
        if not needed and not sharing:
            return
        if (lacking := needed + len(sharing) - len(self._free)) > 0:
            self._grow(lacking, sum(own.length + count for own, count in counts))
        for own in sharing:
            if self._users[old := own.pages[-1]] > 1:
                self._users[old] -= 1
                own.pages[-1] = new = self._take()
                to, source = (self.address + page * self.page_bytes for page in (new, old))
                ctypes.memmove(to, source, self.page_bytes)
        for own, count in counts:
            while len(own.pages) * PAGE < own.length + count:
                own.pages.append(self._take())

    def forget_behind_window(self, sequence: Sequence) -> None:
        """Returns to the system what no later token sees. A page more stays, for `crop`."""
        layout, end = self.layout, (sequence.length - self.layout.window) // PAGE - 1
        if end <= sequence.forgotten or self._memory is None:
            return
        self._has_holes = True
        self._advise()
        offsets = [offset * layout.dtype.itemsize for offset in layout.offsets()]
        for page in sequence.pages[sequence.forgotten : end]:
            for slab in layout.windowed if self._users[page] == 1 else ():
                first, last = (page * self.page_bytes + at for at in offsets[slab : slab + 2])
                first, last = first + -first % mmap.PAGESIZE, last - last % mmap.PAGESIZE
                if first < last:
                    self._memory.madvise(mmap.MADV_DONTNEED, first, last - first)
        sequence.forgotten = end

    def can_crop(self, sequence: Sequence, length: int) -> bool:
        return not length or max(length - self.layout.window, 0) >= sequence.forgotten * PAGE

    def crop(self, sequence: Sequence, length: int) -> None:
        sequence.forgotten *= bool(length)
        sequence.length, sequence.state = length, sequence.state if length else None
        while len(sequence.pages) > -(-length // PAGE):
            page = sequence.pages.pop()
            self._users[page] -= 1
            if not self._users[page]:
                self._free.append(page)

    def fork(self, sequence: Sequence) -> Sequence:
        for page in sequence.pages:
            self._users[page] += 1
        state = sequence.state and State(joined([sequence.state]), 0, 1)
        return Sequence(list(sequence.pages), sequence.length, state, sequence.forgotten)

    def read(self, sequences: list[Sequence], starts: list[int], length: int) -> list[Tensor]:
        """Each slab as [sequences, heads, length, width], with zeros around each sequence."""
        self.require_whole()
        dense = [
            torch.zeros(len(sequences), heads, length, width, dtype=dtype)
            for heads, width, dtype in self.layout.slabs
        ]
        if self._memory is not None:
            slabs = self.layout.views(torch.frombuffer(self._memory, dtype=self.layout.dtype))
            for whole, slab in zip(dense, slabs, strict=True):
                for row, own, start in zip(whole, sequences, starts, strict=True):
                    held = slab[own.pages].transpose(0, 1).flatten(1, 2)
                    row[:, start : start + own.length] = held[:, : own.length]
        return dense

    def _take(self) -> int:
        page = self._free.pop()
        self._users[page] = 1
        return page

    def _grow(self, count: int, tokens: int) -> None:
        """The system moves the mapping without a copy, and backs it as it is written."""
        more, total = count * self.page_bytes, (len(self) + count) * self.page_bytes
        if more > (available := available_memory()):
            raise MemoryError(
                f"a cache for {tokens:,} tokens needs {total / 2**20:,.0f} MiB on this rank, "
                f"{more / 2**20:,.0f} more than it has, and {available / 2**20:,.0f} are "
                "available; give fewer or shorter sequences, or use more hosts"
            )
        if self._memory is None:
            self._memory = mmap.mmap(-1, total, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        else:
            self._memory.resize(total)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._advise()
        self._users += [0] * count
        self._free += reversed(range(len(self) - count, len(self)))

    def _advise(self) -> None:
        """Huge pages would fill the holes again."""
        assert self._memory is not None
        with contextlib.suppress(OSError):  # A kernel may have no huge pages.
            self._memory.madvise(mmap.MADV_NOHUGEPAGE if self._has_holes else mmap.MADV_HUGEPAGE)
