"""The backward pass. It computes the weights anew from lse: once for q, and once for k and v."""

from typing import Any

import tileweave.lang as tl
from tileweave.operators.helpers.sequences import Batch


@tl.kernel(
    "b heads s d, c groups t d, c groups t dv, b heads s dv, b heads s, b heads s dv,"
    " b heads s, e?, f?, g?, h? -> b heads s d!, c groups t d!, c groups t dv!",
    cpu={"bq": 128, "bk": 256},
)
def flash_attn_backward(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    grad_out: tl.Tensor,
    grad_lse: tl.Tensor,
    q_starts: tl.Tensor | None,
    q_lengths: tl.Tensor | None,
    k_starts: tl.Tensor | None,
    k_lengths: tl.Tensor | None,
    grad_q: tl.Tensor,
    grad_k: tl.Tensor,
    grad_v: tl.Tensor,
    scale: float,
    batch: int,
    left: int,
    right: int,
    *,
    d: int,
    dv: int,
    bq: int = 32,
    bk: int = 32,
) -> None:
    """It writes only the live rows."""
    (_, heads, s, _), (_, groups, t, _) = q.shape, k.shape
    share = heads // max(groups, 1)

    def live(x: tl.Tensor, b: int, head: int, are_keys: bool = False) -> Any:
        side = (
            (k_starts, k_lengths, batch, t, "kv")
            if are_keys
            else (q_starts, q_lengths, batch, s, "q")
        )
        first, _, length = Batch(*side).span(b)
        return x[b if side[0] is None else 0, head, first : first + length]

    def tile(b: int, h: int, i: int, j: int) -> tuple[Any, Any, Any, Any, Any]:
        """Its queries, keys, gradients of outputs, weights, and gradients of scores."""
        own, keys = live(q, b, h), live(k, b, h // share, True)
        queries, grads, outs = (
            own[i : i + bq],
            live(grad_out, b, h)[i : i + bq],
            live(out, b, h)[i : i + bq],
        )
        scores, at = queries @ keys[j : j + bk].T * scale, i + len(keys) - len(own) - j
        ahead = tl.arange(scores.shape[1]) - tl.arange(len(queries)).T
        seen = (ahead >= at - left) & (ahead <= at + right)
        weights = tl.where(seen, tl.exp(scores - live(lse, b, h)[i : i + bq].T), 0)
        mean = (grads * outs).sum(axis=1) - live(grad_lse, b, h)[i : i + bq].T
        pulls = weights * (grads @ live(v, b, h // share, True)[j : j + bk].T - mean) * scale
        return queries, keys[j : j + bk], grads, weights.astype(q.dtype), pulls.astype(q.dtype)

    for b, h, i in tl.blocks(range(batch), range(heads), range(0, s, bq), independent=True):
        rows, count = live(grad_q, b, h), len(live(k, b, 0, True))
        if i >= len(rows):
            continue
        total, own = tl.zeros(rows[i : i + bq].shape), i + count - len(rows)
        for j in range(max(own - left, 0), min(own + bq + right, count), bk):
            _, keys, _, _, pulls = tile(b, h, i, j)
            total += pulls @ keys
        rows[i : i + bq] = total
    for b, g, j in tl.blocks(range(batch), range(groups), range(0, t, bk), independent=True):
        rows, count = live(grad_k, b, g, True), len(live(q, b, 0))
        if j >= len(rows):
            continue
        to_keys, own = tl.zeros(rows[j : j + bk].shape), j + count - len(rows)
        to_values = tl.zeros((len(to_keys), dv))
        for h in range(g * share, g * share + share):
            for i in range(max(own - right, 0), min(own + bk + left, count), bq):
                queries, _, grads, weights, pulls = tile(b, h, i, j)
                to_keys += pulls.T @ queries
                to_values += weights.T @ grads
        rows[j : j + bk], live(grad_v, b, g, True)[j : j + bk] = to_keys, to_values
