from typing import Any

import tileweave.lang as tl
from tileweave.operators.helpers import planner
from tileweave.operators.helpers.rotary import normalised
from tileweave.operators.helpers.sequences import Batch


def significant(x: Any) -> Any:
    """Of factors up to about 1. Products of tinier ones are denormal, which is slow on Intel."""
    return tl.where(abs(x) < 2.0**-50, 0, x)


def fading(exponent: Any) -> Any:
    return significant(tl.exp(tl.maximum(exponent, -40.0)))


def inverse(lower: tl.Tile, row: tl.Tile, column: tl.Tile, size: int) -> Any:
    """Of I + the part below the diagonal, by blocks of doubling size. A series is unstable."""

    def between(width: int) -> Any:
        return tl.where((row > column) & ((row ^ column) >> width.bit_length() - 1 == 1), lower, 0)

    result = tl.where(row == column, 1, -between(1))
    for level in tl.unroll(range(1, (size - 1).bit_length())):
        result = significant(result - result @ (between(1 << level) @ result))
    return result


@tl.kernel(
    "b pairs s d, b pairs s d, b heads s dv, b heads s d, b heads s, heads: f32, heads d: f32, "
    "batch heads dv d: f32?, c?, n 2: i32 -> b heads s dv!, batch heads dv d: f32!",
    cpu={"chunk": 32, "bv": 128},
)
def flash_kda(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    g: tl.Tensor,
    beta: tl.Tensor,
    a_log: tl.Tensor,
    dt_bias: tl.Tensor,
    initial_state: tl.Tensor | None,
    starts: tl.Tensor | None,
    plan: tl.Tensor,
    out: tl.Tensor,
    final: tl.Tensor,
    scale: float,
    lower_bound: float,
    *,
    d: int,
    chunk: int = 16,
    bv: int = 32,
) -> None:
    assert chunk <= 32, "with more than 32 tokens in a chunk, a decay could overflow"
    batch, heads, dv, _ = final.shape

    def scan(sequence: int, h: int, j: int, step: int) -> Any:
        """Takes `step` tokens at a time, and says whether the final state is finite."""
        first, room, live = Batch(starts, None, batch, q.shape[2]).span(sequence)
        b, pair, end = sequence if starts is None else 0, h * q.shape[1] // heads, first + live
        kept = final[sequence, h, j : j + bv]
        rate = tl.exp(a_log[h])
        state = (
            tl.zeros(kept.shape)
            if initial_state is None
            else tl.load(initial_state[sequence, h, j : j + bv])
        )
        for i in range(first, end, step):
            stop = min(i + step, end)
            queries, keys = (
                normalised(q[b, pair, :stop][i : i + chunk]),
                normalised(k[b, pair, :stop][i : i + chunk]),
            )
            column = tl.arange(keys.shape[0])
            row, strength = column.T, tl.sigmoid(beta[b, h, :stop][i : i + chunk].T)
            steps = tl.sigmoid((g[b, h, :stop][i : i + chunk] + dt_bias[h]) * rate) * lower_bound
            decay, whole = tl.where(row >= column, 1.0, 0.0) @ steps, steps.sum(axis=0)
            # Taken from the middle of the chunk, factors stay within e^±80.
            up, absolute = tl.exp(decay - whole * 0.5), fading(decay)
            sources = keys / up
            solver = inverse(significant((keys * up) @ sources.T * strength), row, column, chunk)
            updates = solver @ (
                (v[b, h, :stop][i : i + chunk, j : j + bv] - (keys * absolute) @ state.T) * strength
            )
            result = (queries * absolute) @ state.T
            result += tl.where(row >= column, significant((queries * up) @ sources.T), 0) @ updates
            out[b, h, :stop][i : i + chunk, j : j + bv] = result * scale
            state = state * fading(whole) + updates.T @ (keys * fading(whole - decay))
        kept[...] = state
        for i in range(end, first + room):
            out[b, h, i, j : j + bv] = 0
        return (state * 0).sum(axis=1).sum(axis=0).item() == 0

    runs = tl.cdiv(dv, bv)
    for core in planner.cores(plan):
        for task in planner.tasks_of(plan, core, batch * heads * runs, cuts=False):
            # A token that is not finite spoils the state, but in a chunk also the tokens before
            # it. So a second attempt takes them one by one.
            step = chunk
            for _attempt in range(2):
                if scan(task // runs // heads, task // runs % heads, task % runs * bv, step):
                    break
                step = 1
