"""moe_ffn against all_to_all_single on gloo with a loop of F.linear."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import linear, silu

import tileweave.torch as tw
from torch_session import Session

EXPERTS, TOP_K, HIDDEN, WIDTH = 16, 4, 2048, 768
HELD = EXPERTS // 2


def exchanged(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    out = rows.new_empty(sum(received), HIDDEN)
    dist.all_to_all_single(out, rows, received, sent)
    return out


def on_gloo(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    order = ids.flatten().argsort(stable=True)
    counts, theirs = (
        ids.flatten().bincount(minlength=EXPERTS),
        torch.empty(EXPERTS, dtype=ids.dtype),
    )
    dist.all_to_all_single(theirs, counts)
    sent, received = (each.view(2, HELD).sum(1).tolist() for each in (counts, theirs))
    rows = exchanged(x[order // TOP_K], sent, received)
    parts = rows.split(theirs.tolist())
    for expert in range(HELD):
        own = parts[expert::HELD]
        if any(map(len, own)):
            gate, up = linear(torch.cat(own), gate_up[expert]).chunk(2, 1)
            results = linear(silu(gate) * up, down[expert]).split(list(map(len, own)))
            for part, result in zip(own, results, strict=True):
                part.copy_(result)
    back = exchanged(rows, received, sent).mul_(weights.flatten()[order, None])
    return torch.zeros_like(x).index_add_(0, order // TOP_K, back)


def draw_routes(tokens: int, skewed: bool) -> Tensor:
    """If skewed, expert e is chosen in proportion to 1/(e+1), so most work falls to rank 0."""
    odds = 1 / torch.arange(1, EXPERTS + 1) if skewed else torch.ones(EXPERTS)
    return odds.expand(tokens, -1).multinomial(TOP_K)


def in_turn(call: Callable[[Tensor], Any], routes: list[Tensor]) -> Callable[[], Any]:
    """Goes through all the routes, so that a token's few experts do not stay in the cache."""
    return lambda: [call(ids) for ids in routes]


def moe(session: Session) -> None:
    torch.manual_seed(session.rank)
    gate_up = torch.randn(HELD, 2 * WIDTH, HIDDEN) / HIDDEN**0.5
    down = torch.randn(HELD, HIDDEN, WIDTH) / WIDTH**0.5
    projections: dict[str, Any] = {
        "ours": [tw.pack_weight(w.mT) for w in (gate_up, down)],
        "unpacked": [gate_up.mT, down.mT],
    }
    for tokens, skewed in itertools.product((1, 32, 512), (False, True)):
        x, weights = torch.randn(tokens, HIDDEN), torch.rand(tokens, TOP_K)
        routes = [draw_routes(tokens, skewed) for _ in range(8 if tokens == 1 else 1)]
        calls = {"peer: gloo": partial(on_gloo, x, weights=weights, gate_up=gate_up, down=down)}
        for name, (first, second) in projections.items():
            calls[name] = partial(
                tw.moe_ffn, x, weights=weights, w_gate_up=first, w_down=second, group=session.ours
            )
        results = [call(routes[0]) for call in calls.values()]
        torch.testing.assert_close(results[1:], results[:1] * 2, rtol=1e-4, atol=1e-4)
        variants = {name: in_turn(call, routes) for name, call in calls.items()}
        session.compare(variants, tokens=tokens, skewed=skewed, calls=len(routes))
