from typing import Any

import numpy as np

from tileweave.operators._references import sequences, sigmoid, wide
from tileweave.operators._samples import packed, random_lengths

_BY_TOKEN = ("q", "k", "v", "g", "beta")


def prepare(arguments: dict[str, Any], case: Any) -> None:
    # Keys that are alike, and decays at their limit, are what makes chunks unstable.
    arguments["k"] += arguments["k"].dtype.type(case.bias)
    arguments["dt_bias"] += case.rng.choice([-case.bias, case.bias], (case.pairs * case.share, 1))
    if case.has_nan and arguments["v"].size and case.dv > 1:
        arguments["v"].flat[case.rng.integers(arguments["v"].size)] = np.nan
    lengths = random_lengths(case.rng, case.b, case.s)
    for name in _BY_TOKEN if case.form != "BNSD" else ():
        arguments[name], arguments["layout"] = arguments[name].swapaxes(1, 2), "BSND"
        if case.form == "packed":
            arguments[name], arguments["cu_seqlens"] = packed(arguments[name], lengths)
            # What follows the last sequence is padding.
            arguments[name] = np.concatenate([arguments[name], arguments[name][:3]])


def flash_kda(
    a_log: Any,
    dt_bias: Any,
    initial_state: Any = None,
    lower_bound: float = -5.0,
    layout: str = "BNSD",
    cu_seqlens: Any = None,
    **given: Any,
) -> tuple[Any, Any]:
    """Token by token."""
    flips = layout == "BNSD" and cu_seqlens is None
    q, k, v, g, beta = (
        wide(given[name]).swapaxes(1, 2) if flips else wide(given[name]) for name in _BY_TOKEN
    )
    q, k = (
        (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)).repeat(v.shape[-2] // x.shape[-2], -2)
        for x in (q, k)
    )
    decay = np.exp(lower_bound * sigmoid(np.exp(wide(a_log))[:, None] * (g + dt_bias)))
    out, scale = np.zeros(v.shape), given.get("scale", q.shape[-1] ** -0.5)
    parts = [list(sequences(x, cu_seqlens, None)) for x in (q, k, v, decay, sigmoid(beta), out)]
    states = np.zeros((len(parts[0]), *v.shape[-2:], q.shape[-1])) + wide(initial_state)
    for state, *sequence in zip(states, *parts, strict=True):
        for query, key, value, factor, strength, result in zip(*sequence, strict=True):
            state *= factor[:, None]
            state += (
                strength[:, None, None] * (value[..., None] - state @ key[..., None]) * key[:, None]
            )
            result[...] = scale * (state @ query[..., None])[..., 0]
    return out.swapaxes(1, 2) if flips else out, states
