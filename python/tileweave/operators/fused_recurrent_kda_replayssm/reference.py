from typing import Any

import numpy as np

from tileweave.operators._references import sequences, sigmoid, wide
from tileweave.operators._samples import packed, random_lengths


def prepare(arguments: dict[str, Any], case: Any) -> None:
    lengths = random_lengths(case.rng, case.b, case.s)
    if case.form == "BNSD":
        arguments["qkv"] = arguments["qkv"].reshape(case.b, case.s, 3 * case.heads, case.d)
    for name in ("qkv", "g", "beta"):
        if case.form == "BNSD":
            arguments[name] = arguments[name].swapaxes(1, 2).copy()
        elif case.form == "packed":
            arguments[name], arguments["cu_seqlens"] = packed(arguments[name], lengths)
            # What follows the last sequence is padding.
            arguments[name] = np.concatenate([arguments[name], arguments[name][:2]])


def fused_recurrent_kda_replayssm(
    qkv: Any, g: Any, beta: Any, checkpoint: Any, lower_bound: float, **given: Any
) -> tuple[Any, ...]:
    flips, d = qkv.ndim == 4, checkpoint.shape[3]
    qkv, g, beta = (wide(x).swapaxes(1, 2) if flips else wide(x) for x in (qkv, g, beta))
    q, k, v = np.split(qkv.reshape(*g.shape[:-2], 3 * g.shape[-2], d), 3, -2)
    q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
    rates = np.exp(wide(given["a_log"]))[:, None]
    decay = np.exp(lower_bound * sigmoid(rates * (g + given["dt_bias"])))
    out, records = np.zeros(g.shape), [wide(given[name]) for name in ("u", "k", "decay")]
    parts = [
        sequences(x, given.get("cu_seqlens"), None) for x in (q, k, v, decay, sigmoid(beta), out)
    ]
    for b, (state, *sequence) in enumerate(zip(wide(checkpoint), *parts, strict=True)):
        for i, (query, key, value, factor, strength, result) in enumerate(
            zip(*sequence, strict=True)
        ):
            state *= factor[:, None]
            update = strength * (value - (state @ key[..., None])[..., 0])
            state += update[..., None] * key[:, None]
            result[...] = (state @ query[..., None])[..., 0] * d**-0.5
            for record, row in zip(records, (update, key, factor), strict=True):
                record[b, i] = row
    return out.swapaxes(1, 2) if flips else out, *records
