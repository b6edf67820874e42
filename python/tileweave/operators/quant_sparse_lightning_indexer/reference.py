from typing import Any

import numpy as np

from tileweave.operators._references import best
from tileweave.operators.quant_lightning_indexer.reference import prepare_scores, visible_scores


def prepare(arguments: dict[str, Any], case: Any) -> None:
    prepare_scores(arguments, case)
    rng, tokens, blocks = case.rng, len(arguments["q"]), case.t // 8
    parts = arguments["k"], arguments.pop("k_scales")
    arguments["k"] = np.concatenate([x.reshape(len(x), case.ps // 8, -1) for x in parts], 2)
    if case.ragged or blocks < case.most:
        arguments["candidates"] = rng.integers(0, blocks + 3, (tokens, 1, case.most), np.int32)
    else:
        chosen = rng.random((tokens, 1, blocks)).argsort()[..., : case.most]
        arguments["candidates"] = np.sort(chosen).astype(np.int32)
    least = case.most * (1 - case.ragged)
    arguments["candidate_lengths"] = rng.integers(least, case.most + 1, (tokens, 1))


def quant_sparse_lightning_indexer(k: Any, topk: int, **given: Any) -> tuple[Any, Any]:
    tokens = len(given["q"])
    codes, scales = (x.reshape(len(k), 8 * k.shape[1], 1, -1) for x in np.split(k, [512], 2))
    positions, scores = np.full((tokens, 1, topk), -1), np.full((tokens, 1, topk), -np.inf)
    for t, row in visible_scores(k=codes, k_scales=scales, **given):
        listed = dict.fromkeys(given["candidates"][t, 0, : given["candidate_lengths"][t, 0]])
        keys = np.array([j for c in listed for j in range(8 * c, min(8 * c + 8, len(row)))], int)
        chosen = keys[best(row[keys], topk)]
        positions[t, 0, : len(chosen)] = chosen + given.get("offsets", [0] * tokens)[t]
        scores[t, 0, : len(chosen)] = row[chosen]
    return positions, scores
