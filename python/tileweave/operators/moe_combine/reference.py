from typing import Any

import numpy as np

from tileweave.operators._references import wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    """All ranks draw all routes, and each keeps the rows of its own experts."""
    rng, own, total = case.shared_rng, [], case.ranks * case.experts
    for source, extents in enumerate(case.by_rank):
        ids = rng.integers(-case.drops * total, total, extents["t"] * case.top_k)
        slots = np.flatnonzero(ids // case.experts == case.rank)[: case.capacity]
        own += [(ids[slot] % case.experts, source, slot) for slot in slots]
    routes = np.array(sorted(own), np.int32).reshape(-1, 3)
    arguments["counts"] = np.bincount(routes[:, 0], minlength=case.experts)
    arguments["origins"][: len(routes)] = routes[:, 1:]
    arguments["rows"][len(routes) :] = np.nan


def moe_combine(rows: Any, counts: Any, origins: Any, weights: Any) -> list[Any]:
    """Each list has an entry for each rank."""
    y = [np.zeros((len(own), rows[0].shape[1])) for own in weights]
    for results, own, places in zip(rows, counts, origins, strict=True):
        for row, (rank, slot) in zip(wide(results[: own.sum()]), places, strict=False):
            token, k = divmod(slot, weights[rank].shape[1])
            y[rank][token] += row * weights[rank][token, k]
    return y
