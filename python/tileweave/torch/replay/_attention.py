"""The kernels that write the paged cache, and attend over it.

A row of `work` is a first token, how many follow it in one sequence, that token's place in the
sequence, and where the sequence's pages begin in `table`. Each page gives a softmax of its own, and
those are merged from first to last. So a token's result has the same bits whichever tokens share
its tile, and whether or not its pages go to different threads.
"""

import math
from typing import Any

import tileweave.lang as tl

#: Tokens in a page.
PAGE = 256
#: The most tokens in a row of `work`: half a step, in whole micro tiles of a product.
TILE = 132
# The products take whole panels of this many columns fastest.
_PANEL = 64
# In the place of -inf for the maximum of no scores, since -inf - -inf is NaN.
_LOWEST = -3e38
_BEYOND_FP16 = 65520

#: Each row's greatest score, the sum of its powers below that, and its weighted values.
Softmax = tuple[tl.Tile, tl.Tile, tl.Tile]


@tl.kernel("tokens heads width, tokens: i32 -> pages heads page width!")
def store(x: tl.Tensor, slots: tl.Tensor, slab: tl.Tensor, *, heads: int, width: int) -> None:
    for t in tl.blocks(range(x.shape[0]), independent=True):
        states = tl.load(x[t])
        if (x.dtype, slab.dtype) == (tl.f32, tl.f16):
            assert ((abs(states) < _BEYOND_FP16) | ~(abs(states) < math.inf)).all(), (
                "a key or a value exceeds the range of a cache in FP16; load the model with "
                "dtype=torch.bfloat16"
            )
        slab[slots[t] // PAGE, :, slots[t] % PAGE] = states


def _start(sinks: Any, rows: int, width: int) -> Softmax:
    zeros = tl.zeros((rows, 1))
    if sinks is None:
        return zeros + _LOWEST, zeros, tl.zeros((rows, width))
    return zeros + tl.load(sinks).T, zeros + 1, tl.zeros((rows, width))


def _merged(before: Softmax, page: Softmax) -> Softmax:
    top = tl.maximum(before[0], page[0])
    decay, power = tl.exp(before[0] - top), tl.exp(page[0] - top)
    return top, before[1] * decay + page[1] * power, before[2] * decay + page[2] * power


def _pages(first: int, last: int, window: int | None) -> tuple[int, int]:
    return 0 if window is None else max(first - window + 1, 0) // PAGE, last // PAGE + 1


def _over_page(
    queries: Any,
    keys: tl.Tensor,
    values: tl.Tensor,
    places: Any,
    last: int,
    form: tuple[float, float | None, int | None],
) -> Softmax:
    """`places` are those of the queries, from the start of the page, and `last` is the greatest."""
    scale, cap, window = form
    count = min(last + 1, PAGE)
    keys = keys[: tl.cdiv(count, _PANEL) * _PANEL][:PAGE].T
    if keys.dtype is not queries.dtype:
        queries, keys = queries.astype(tl.f32), keys.astype(tl.f32)
    scores = queries @ keys * scale
    if cap:
        scores = tl.tanh(scores * (1 / cap)) * cap
    behind = places - tl.arange(scores.shape[1])
    seen = behind >= 0 if window is None else (behind >= 0) & (behind < window)
    scores = tl.where(seen, scores, -math.inf)
    top = tl.maximum(scores.max(axis=1), _LOWEST)
    powers = tl.exp(scores - top)
    return top, powers.sum(axis=1), powers[:, :count] @ values[:count][:PAGE].astype(tl.f32)


_INPUTS = (
    "tokens heads width, pages groups page width, pages groups page out_width, heads?, "
    "items 4: i32, entries: i32"
)
_PARTS = "items most heads out_width+2: f32"


@tl.kernel(f"{_INPUTS} -> tokens heads out_width!")
def attend(
    q: tl.Tensor,
    keys: tl.Tensor,
    values: tl.Tensor,
    sinks: tl.Tensor | None,
    work: tl.Tensor,
    table: tl.Tensor,
    out: tl.Tensor,
    *,
    heads: int,
    groups: int,
    width: int,
    out_width: int,
    form: tuple[float, float | None, int | None],
    single: bool,
) -> None:
    """A tile's rows are a `single` token's heads that share their keys, or one head's tokens."""
    step = heads // groups if single else 1
    for item, h in tl.blocks(range(work.shape[0]), range(0, heads, step), independent=True):
        t, count, first, entry = (work[item, i] for i in range(4))
        last, group = first + count - 1, h // (heads // groups)
        queries, target = (
            x[t, h : h + step] if single else x[t : t + TILE, h][:count] for x in (q, out)
        )
        rows = queries.shape[0]
        places = first if single else tl.arange(rows).T + first
        top, weight, total = _start(None if sinks is None else sinks[h : h + step], rows, out_width)
        begin, end = _pages(first, last, form[2])
        for index in range(begin, end):
            page, at = table[entry + index], index * PAGE
            own = _over_page(
                queries, keys[page, group], values[page, group], places - at, last - at, form
            )
            top, weight, total = _merged((top, weight, total), own)
        target[...] = total / weight


@tl.kernel(f"{_INPUTS} -> {_PARTS}!")
def attend_by_pages(
    q: tl.Tensor,
    keys: tl.Tensor,
    values: tl.Tensor,
    sinks: tl.Tensor | None,
    work: tl.Tensor,
    table: tl.Tensor,
    parts: tl.Tensor,
    *,
    heads: int,
    groups: int,
    width: int,
    out_width: int,
    form: tuple[float, float | None, int | None],
) -> None:
    """For single tokens that are too few to keep the threads busy."""
    step = heads // groups
    grid = range(work.shape[0]), range(parts.shape[1]), range(groups)
    for item, index, group in tl.blocks(*grid, independent=True):
        t, _, place, entry = (work[item, i] for i in range(4))
        begin, end = _pages(place, place, form[2])
        if begin <= index < end:
            page, own, h = table[entry + index], place - index * PAGE, group * step
            top, weight, total = _over_page(
                q[t, h : h + step], keys[page, group], values[page, group], own, own, form
            )
            part = parts[item, index, h : h + step]
            part[:, :1], part[:, 1:2], part[:, 2:] = top, weight, total


@tl.kernel(f"heads?, items 4: i32, {_PARTS} -> tokens heads out_width!")
def merge(
    sinks: tl.Tensor | None,
    work: tl.Tensor,
    parts: tl.Tensor,
    out: tl.Tensor,
    *,
    heads: int,
    out_width: int,
    window: int | None,
) -> None:
    for item in tl.blocks(range(work.shape[0]), independent=True):
        top, weight, total = _start(sinks, heads, out_width)
        begin, end = _pages(work[item, 2], work[item, 2], window)
        for index in range(begin, end):
            part = parts[item, index]
            own = tl.load(part[:, :1]), tl.load(part[:, 1:2]), tl.load(part[:, 2:])
            top, weight, total = _merged((top, weight, total), own)
        out[work[item, 0]] = total / weight
