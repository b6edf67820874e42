from typing import Any

import numpy as np

from tileweave.operators._references import best, wide
from tileweave.operators._roundings import bf16
from tileweave.operators._samples import coarse


def prepare(arguments: dict[str, Any], case: Any) -> None:
    arguments |= {name: coarse(arguments[name]) for name in ("q", "k", "bias")}
    own, others = np.full(case.b, 128 * case.s), np.full(case.b, 128 * case.t)
    if case.form == "ragged":
        own, others = (case.rng.integers(x // 2, x + 1) for x in (own, others))
    own = np.minimum(own, 1) if case.form == "decoding" else own
    prompts = others if case.form == "full" else case.rng.integers(0, 2 * others + 1)
    arguments |= {"q_lengths": own, "kv_lengths": others, "prompt_lengths": prompts}


def budget(p: int, prompt: int, alpha: float) -> int:
    base = prompt if prompt < 56 else int((0.2 if prompt < 160 else 0.1) * prompt + 30)
    if p < base or prompt - base <= 1:
        return base
    k0, f32 = np.float32(base), np.float32
    return int(
        np.clip(
            np.floor(k0 + (f32(alpha) * k0 - k0) * f32(p - base) / f32(prompt - base - 1)), 1, base
        )
    )


def stem_indexer(
    q: Any, k: Any, bias: Any, alpha: float, causal: bool, round_scores: bool, **given: Any
) -> tuple[Any, Any]:
    out, counts = np.full((*q.shape[:3], k.shape[2]), -1), np.zeros(q.shape[:3], int)
    for b, h in np.ndindex(q.shape[:2]):
        own, others, prompt = (
            -(-int(given[f"{x}_lengths"][b]) // 128) for x in ("q", "kv", "prompt")
        )
        g = h * k.shape[1] // q.shape[1]
        scores = wide(q[b, h]) @ wide(k[b, g]).T / 64 + bias[b, g]
        for i, row in enumerate((bf16(scores) if round_scores else scores)[:own]):
            p = i + others - own
            seen = np.arange(
                others if not causal or given["q_lengths"][b] == 1 else np.clip(p + 1, 0, others)
            )
            picks = seen[4:-4][best(row[seen[4:-4]], min(budget(p, prompt, alpha), 256))]
            chosen = sorted({*seen[:4], *picks, *seen[-4:]})
            out[b, h, i, : len(chosen)], counts[b, h, i] = chosen, len(chosen)
    return out, counts
