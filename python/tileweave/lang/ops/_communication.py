"""Symmetric tensors and signals, by which the ranks of a collective kernel work together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tileweave import ir
from tileweave.lang.ops._dtypes import DType, as_dtype, i32
from tileweave.lang.ops._scalars import as_index, formula, lower
from tileweave.lang.ops._slices import dense_strides
from tileweave.lang.ops._trace import Shared, Symbolic, current
from tileweave.lang.ops._values import Tensor, bare


def _place() -> tuple[Any, Any]:
    place = current().place
    if place is None:
        raise TypeError(
            "only a kernel with collective=True has ranks, symmetric tensors and signals. For "
            "scratch memory, use scratch()"
        )
    return place


def rank() -> Any:
    return _place()[0]


def ranks() -> Any:
    return _place()[1]


def _allocate(shape: Sequence[Any], dtype: DType, among: list[Shared]) -> Tensor:
    _place()
    if current().scope != current().prologue._scope:
        raise ValueError(
            "it is allocated once for a launch, so it cannot stand in a run-time loop or branch"
        )
    extents = [as_index(extent, "an extent") for extent in shape]
    formulas = [text for text in map(formula, extents) if text is not None]
    if len(formulas) < len(extents):
        raise ValueError(
            f"the shape is {tuple(shape)}, but must follow from the kernel's shapes and integer "
            "arguments"
        )
    among.append(Shared(ir.Value(dtype._memory), formulas, dtype.bytes))
    return Tensor(among[-1].pointer, dtype, extents, dense_strides(extents), "symmetric")


def symmetric(shape: Sequence[Any], dtype: Any) -> Tensor:
    """A tensor of which every rank has a copy that the others can reach. It starts undefined."""
    return _allocate(shape, as_dtype(dtype), current().tensors)


def agree(*extents: Any) -> None:
    """Fails the launch on all ranks unless they have the same, as for a symmetric shape."""
    _allocate(extents, i32, current().agreed)


@dataclass(frozen=True, eq=False)
class Signals(Symbolic):
    """Counters on every rank, which are 0 when a launch begins."""

    _words: Tensor

    def __getitem__(self, key: Any) -> Signals:
        return Signals(self._words._window(key))

    def peer(self, rank: Any) -> Signals:
        return Signals(self._words.peer(rank))


def signals(*shape: Any) -> Signals:
    return Signals(_allocate(shape, i32, current().signals))


def _one(given: Signals) -> ir.Value:
    if not isinstance(given, Signals) or given._words.shape:
        raise TypeError("this takes one signal: give an integer for each axis of the signals")
    return given._words._matrix()._value()


def notify(signal: Signals) -> None:
    """Adds 1. Whoever sees that sees all that this block has read and written before."""
    current().builder.op("tile.notify", [_one(signal)])
    current().epoch += 1


def put(window: Tensor, value: Any, signal: Signals | None = None) -> None:
    """Writes a tile, or a window of any size, and then adds 1 to `signal` on that window's rank."""
    if not isinstance(window, Tensor):
        raise TypeError(
            f"put() writes to a window, such as x.peer(r)[i : i + 1], not to {window!r}"
        )
    window._store(bare(value, loads=False))
    if signal is None:
        return
    if not isinstance(signal, Signals) or signal._words._rank is not None:
        raise TypeError("put() takes a signal without peer(), since it goes where the data goes")
    notify(signal if window._rank is None else signal.peer(window._rank))
    current().last.attributes["announces"] = current().builder._unit(True)


def wait(signal: Signals, count: Any = 1) -> None:
    """Returns once a signal of this rank has been added to `count` times in this launch."""
    view = _one(signal)
    if signal._words._rank is not None:
        raise TypeError("a rank can wait only for its own signals")
    current().builder.op("tile.wait", [view, lower(as_index(count, "the count"), "i32")])
    current().epoch += 1
