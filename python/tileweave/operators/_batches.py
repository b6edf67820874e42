"""Checks the arguments that say where the sequences of a batch lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tileweave.operators._arrays import Array, check_axes, expect, integers
from tileweave.operators.helpers.sequences import LONGEST

_NAMES = ("cu_seqlens_q", "q_lengths", "cu_seqlens_kv", "kv_lengths", "block_table")


class Sequences(NamedTuple):
    batch: int
    #: The positions that a sequence of keys may span.
    capacity: int
    #: cu_seqlens and lengths, of the queries and then of the keys.
    bounds: tuple[Array, Array, Array, Array]
    table: Array


def count(starts: Array, name: str, x: Array, x_name: str) -> Any:
    """A tensor with 3 axes is packed."""
    if (starts is None) == (x.ndim == 3):
        raise ValueError(
            f"{x_name} has the shape {list(x.shape)}, but {name} is for 3 axes, and is needed "
            "with them"
        )
    if starts is None:
        return x.shape[0]
    expect(
        starts.ndim == 1 and starts.shape[0] > (1 if x.shape[0] > 0 else 0),
        name,
        starts,
        "have an entry for each sequence, and one more",
    )
    return starts.shape[0] - 1


def checked(q: Array, k: Array, positions: int, given: Sequence[Any]) -> Sequences:
    """`positions` is the length of k's axis for those."""
    q_starts, q_lengths, k_starts, k_lengths, table = (
        integers(value, name) for name, value in zip(_NAMES, given, strict=True)
    )
    batch = count(q_starts, "cu_seqlens_q", q, "q")
    if table is None:
        expect(
            count(k_starts, "cu_seqlens_kv", k, "k") == batch,
            "k",
            k,
            f"have {batch} sequences, as q has, or come with a block_table",
        )
    else:
        check_axes(4, k=k)
        expect(k_lengths is not None, "kv_lengths", k_lengths, "be given with a block_table")
        expect(
            k_starts is None,
            "cu_seqlens_kv",
            k_starts,
            "be left out with a block_table; give kv_lengths",
        )
        expect(
            table.ndim == 2 and table.shape[0] == batch,
            "block_table",
            table,
            f"have a row for each of the {batch} sequences",
        )
    for name, lengths in (("q_lengths", q_lengths), ("kv_lengths", k_lengths)):
        expect(lengths is None or tuple(lengths.shape) == (batch,), name, lengths, f"be [{batch}]")
    return Sequences(
        batch,
        positions * (1 if table is None else table.shape[1]),
        (q_starts, q_lengths, k_starts, k_lengths),
        table,
    )


def by_heads(x: Array, layout: str) -> Array:
    """A view as [sequences or pages, heads, positions, ...]."""
    expect(layout in ("BNSD", "BSND", "TND"), "a layout", layout, "be 'BNSD', 'BSND' or 'TND'")
    return x[None].swapaxes(1, 2) if x.ndim == 3 else x if layout == "BNSD" else x.swapaxes(1, 2)


def share_of(heads: int, groups: int) -> int:
    """How many heads of q have the same keys."""
    expect(
        heads % max(groups, 1) == 0 and (groups > 0 or heads == 0),
        "the number of q's heads",
        heads,
        f"be a multiple of that of k, {groups}",
    )
    return heads // max(groups, 1)


def scale_for(given: float | None, width: int) -> float:
    return float(max(int(width), 1) ** -0.5 if given is None else given)


def reach(causal: bool, window: Sequence[int] = (-1, -1)) -> tuple[int, int]:
    """How many keys before and after its own a query sees."""
    expect(
        isinstance(window, Sequence) and len(window) == 2 and min(window) >= -1,
        "window",
        window,
        "be (left, right), with -1 for no bound",
    )
    left, right = (2 * LONGEST if each < 0 else min(each, 2 * LONGEST) for each in window)
    return left, 0 if causal else right
