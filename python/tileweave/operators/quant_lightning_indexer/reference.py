from collections.abc import Iterator
from typing import Any

import numpy as np

from tileweave.operators._references import best, dequantized, sequences, wide
from tileweave.operators._roundings import bf16
from tileweave.operators._samples import coarse, key_lengths, packed, packed_queries, paged


def prepare_scores(arguments: dict[str, Any], case: Any) -> None:
    """Scales are so close that FP32 sums all exactly. What is not live has the scale NaN."""
    rng, lengths = case.rng, key_lengths(case)
    for name in ("q_scales", "k_scales"):
        arguments[name] = rng.integers(124, 126, arguments[name].shape, np.uint8)
    arguments |= {"weights": coarse(arguments["weights"]), "kv_lengths": lengths}
    own = packed_queries(arguments, case, "q", "q_scales", "weights")
    if case.ragged:
        arguments["q_lengths"] = rng.integers(own // 2, own + 1)
        arguments["cmp_residual_k"] = rng.integers(0, case.cmp_ratio, case.b)
        arguments["offsets"] = rng.integers(0, 1000, len(arguments["q"]))
    if case.ps:
        both = [wide(arguments[name]) for name in ("k", "k_scales")]
        caches, arguments["block_table"] = paged(rng, both, lengths, case.ps)
        arguments["k"], arguments["k_scales"] = (
            np.nan_to_num(x, nan=255).astype("u1") for x in caches
        )


def prepare(arguments: dict[str, Any], case: Any) -> None:
    prepare_scores(arguments, case)
    for name in () if case.ps else ("k", "k_scales"):
        arguments[name], arguments["cu_seqlens_kv"] = packed(
            arguments[name], arguments["kv_lengths"]
        )


def _values(codes: Any, scales: Any) -> Any:
    rows = int(np.prod(codes.shape[:-1]))
    flat = dequantized(
        codes.reshape(rows, codes.shape[-1]), scales.reshape(rows, codes.shape[-1] // 32, 2)
    )
    return flat.reshape(*codes.shape[:-1], 2 * codes.shape[-1])


def visible_scores(
    q: Any, k: Any, k_scales: Any, causal: bool, cmp_ratio: int, **given: Any
) -> Iterator[tuple[int, Any]]:
    """Each live token, and the scores of the keys that it sees."""
    queries = _values(q, given["q_scales"])
    tokens = sequences(np.arange(len(q)), given["cu_seqlens_q"], given.get("q_lengths"))
    bounds = given.get("cu_seqlens_kv"), given["kv_lengths"], given.get("block_table")
    for b, (own, keys) in enumerate(
        zip(tokens, sequences(_values(k, k_scales), *bounds), strict=True)
    ):
        rest = given["cmp_residual_k"][b] if "cmp_residual_k" in given else 0
        for i, t in enumerate(own):
            seen = (
                (cmp_ratio * len(keys) + rest - len(own) + i + 1) // cmp_ratio if causal else None
            )
            dots = queries[t] @ keys[: None if seen is None else max(seen, 0), 0].T
            yield t, bf16(wide(given["weights"][t]) @ np.maximum(dots, 0))


def quant_lightning_indexer(topk: int, candidate_blocks: int, **given: Any) -> tuple[Any, ...]:
    tokens = len(given["q"])
    positions, scores = np.full((tokens, 1, topk), -1), np.full((tokens, 1, topk), -np.inf)
    blocks, counts = np.full((tokens, 1, candidate_blocks), -1), np.zeros((tokens, 1), int)
    for t, row in visible_scores(**given):
        chosen = best(row, topk)
        positions[t, 0, : len(chosen)] = chosen + given.get("offsets", [0] * tokens)[t]
        scores[t, 0, : len(chosen)] = row[chosen]
        whole = len(row) // 8
        last = [whole] if len(row) % 8 and candidate_blocks else []
        tops = row[: 8 * whole].reshape(-1, 8).max(1)
        chosen = [*best(tops, candidate_blocks - len(last)), *last]
        blocks[t, 0, : len(chosen)], counts[t] = chosen, len(chosen)
    return positions, scores, blocks, counts
