from typing import Any

import numpy as np

from tileweave.operators._references import NOT_FINITE, attention, sequences, wide
from tileweave.operators._samples import packed, paged, random_lengths


def prepare(arguments: dict[str, Any], case: Any) -> None:
    if case.form == "infinite" and arguments["v"].size:
        arguments["v"].flat[case.rng.integers(0, arguments["v"].size, 9)] = NOT_FINITE
    if case.form in ("dense", "infinite"):
        return
    q, k, v = (arguments[name].swapaxes(1, 2) for name in "qkv")
    q = q[:, : 1 + case.s % 2] if case.form == "decoding" else q
    lq, lk = random_lengths(case.rng, case.b, q.shape[1]), random_lengths(case.rng, case.b, case.t)
    arguments |= {"layout": "BSND", "q_lengths": lq, "kv_lengths": lk, "cores": 5}
    if case.form in ("packed", "paged"):
        q, arguments["cu_seqlens_q"] = packed(q, arguments.pop("q_lengths"))
    if case.form == "packed":
        (k, arguments["cu_seqlens_kv"]), (v, _) = packed(k, lk), packed(v, lk)
    elif case.form == "padded":
        k[np.arange(case.t) >= lk[:, None]] = v[np.arange(case.t) >= lk[:, None]] = np.nan
    else:
        (k, v), arguments["block_table"] = paged(
            case.rng, [k, v], lk, int(case.rng.choice([16, 48, 128]))
        )
    arguments |= {"q": q, "k": k, "v": v}


def flash_attn(
    q: Any,
    k: Any,
    v: Any,
    scale: float,
    causal: bool = False,
    window: Any = (-1, -1),
    layout: str = "BNSD",
    **given: Any,
) -> tuple[Any, Any]:
    flips = [x.ndim == 4 and layout == "BNSD" for x in (q, k, v)]
    q, k, v = (
        wide(x).swapaxes(1, 2) if flip else wide(x)
        for x, flip in zip((q, k, v), flips, strict=True)
    )
    out, lse = np.zeros((*q.shape[:-1], v.shape[-1])), np.full(q.shape[:-1], np.inf)
    rows = [sequences(x, given.get("cu_seqlens_q"), given.get("q_lengths")) for x in (q, out, lse)]
    keys = [
        sequences(x, given.get("cu_seqlens_kv"), given.get("kv_lengths"), given.get("block_table"))
        for x in (k, v)
    ]
    left, right = (np.inf if each < 0 else each for each in window)
    for queries, own_out, own_lse, own_k, own_v in zip(*rows, *keys, strict=True):
        ahead = np.arange(len(own_k)) - np.arange(len(own_k) - len(queries), len(own_k))[:, None]
        seen = (-left <= ahead) & (ahead <= (0 if causal else right))
        for head in range(q.shape[-2]):
            group = head // (q.shape[-2] // k.shape[-2])
            scores = scale * queries[:, head] @ own_k[:, group].T
            own_out[:, head], top, total = attention(scores, own_v[:, group], seen=seen)
            own_lse[:, head] = np.where(
                total == 0, np.inf, top + np.log(np.where(total == 0, 1, total))
            )
    return out.swapaxes(1, 2) if flips[0] else out, lse.swapaxes(-1, -2)
