"""The part of its tensor that a window covers, as a range along each of the tensor's axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

# Sums of products are kept apart, so that they add no ops to the program.
Product = tuple[Any, ...]
Sum = tuple[Product, ...]

# Positions count eighths of an element, so that a view as a smaller type has whole ones.
_UNIT = 8


@dataclass(frozen=True, eq=False)
class Span:
    start: Sum
    #: It lies below each of them.
    ends: tuple[Sum, ...]


@dataclass(frozen=True, eq=False)
class Axis:
    """Of a window: the tensor's axis that it runs along, and the size of a step."""

    along: int
    step: Product


@dataclass(frozen=True, eq=False)
class Footprint:
    spans: tuple[Span, ...]
    #: For each axis of the window. Along one with None, slices do not narrow the spans.
    axes: tuple[Axis | None, ...]
    #: It has every element within the spans.
    is_exact: bool = True

    @classmethod
    def whole(cls, shape: Sequence[Any]) -> Footprint:
        return cls(
            tuple(Span((), (((_UNIT, extent),),)) for extent in shape),
            tuple(Axis(along, (_UNIT,)) for along in range(len(shape))),
        )

    def picked(self, axes: Sequence[int | None]) -> Footprint:
        """With these of its axes. None adds one."""
        return replace(self, axes=tuple(None if at is None else self.axes[at] for at in axes))

    def narrowed(self, at: int, start: Any, stop: Sequence[Any], step: Any = None) -> Footprint:
        """`stop` is a sum, or empty for the end of the axis."""
        if (axis := self.axes[at]) is None:
            return self
        spans, old = list(self.spans), self.spans[axis.along]
        end = (*old.start, *((*axis.step, term) for term in stop))
        ends = (*old.ends, end) if stop else old.ends
        spans[axis.along] = Span((*old.start, (*axis.step, start)), ends)
        if step is None:
            return replace(self, spans=tuple(spans))
        axes = (*self.axes[:at], Axis(axis.along, (*axis.step, step)), *self.axes[at + 1 :])
        return Footprint(tuple(spans), axes, is_exact=False)

    def viewed(self, old_bytes: int, new_bytes: int) -> Footprint:
        last = self.axes[-1]
        if last is not None:
            last = Axis(last.along, (last.step[0] * new_bytes // old_bytes, *last.step[1:]))
        return replace(self, axes=(*self.axes[:-1], last))

    def split(self, inner: Sequence[Any]) -> Footprint:
        """With the last axis split into a first one and those of these extents."""
        last = self.axes[-1]
        first = last and Axis(last.along, (*last.step, *inner))
        return Footprint(self.spans, (*self.axes[:-1], first, *[None] * len(inner)), False)
