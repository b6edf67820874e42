from typing import Any

import numpy as np


def prepare(arguments: dict[str, Any], case: Any) -> None:
    total, shape = case.ranks * case.experts, (case.t, case.top_k)
    if case.routing == "top_k":
        ids = np.full(shape, -1)
        ids[:, :total] = case.rng.random((case.t, total)).argsort()[:, : case.top_k]
    elif case.routing == "duplicates_and_drops":
        ids = case.rng.choice([-1, 0, total // 2, total - 1], shape)
    elif case.routing == "one_expert":
        ids = np.full(shape, case.shared_rng.integers(total))
    else:
        ids = np.full(shape, -1)
    for target in range(case.ranks):  # Drop what exceeds the capacity, as a router would.
        ids.flat[np.flatnonzero(ids // case.experts == target)[case.capacity :]] = -1
    arguments.update(expert_ids=ids.astype(np.int32), experts=case.experts, capacity=case.capacity)


def moe_dispatch(
    x: list[Any], expert_ids: list[Any], experts: int, capacity: int
) -> tuple[list[Any], list[Any], list[Any]]:
    ranks = len(x)
    rows = [np.ma.array(np.zeros((ranks * capacity, x[0].shape[1])), mask=True) for _ in x]
    counts = [np.zeros(experts, np.int32) for _ in x]
    origins = [np.ma.array(np.zeros((ranks * capacity, 2), np.int32), mask=True) for _ in x]
    for expert in range(ranks * experts):
        rank, local = divmod(expert, experts)
        for source, ids in enumerate(expert_ids):
            for token, k in np.argwhere(ids == expert):
                row = counts[rank].sum()
                rows[rank][row] = x[source][token].astype(np.float64)
                origins[rank][row] = source, token * ids.shape[1] + k
                counts[rank][local] += 1
    return rows, counts, origins
