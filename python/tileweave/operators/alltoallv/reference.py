from typing import Any

import numpy as np

from tileweave.operators._references import wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    arguments["capacity"] = case.capacity
    arguments["counts"] = case.rng.integers(
        case.capacity // 2, case.capacity + 1, case.ranks, np.int32
    )


def alltoallv(x: list[Any], counts: list[Any], capacity: int) -> tuple[list[Any], list[Any]]:
    parts = [np.split(rows, np.cumsum(each)) for rows, each in zip(x, counts, strict=True)]
    outs = [np.ma.array(np.zeros((len(x) * capacity, x[0].shape[1])), mask=True) for _ in x]
    for rank, out in enumerate(outs):
        rows = wide(np.concatenate([sent[rank] for sent in parts]))
        out[: len(rows)] = rows
    return outs, list(np.transpose(counts))
