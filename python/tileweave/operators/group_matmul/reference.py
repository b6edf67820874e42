from typing import Any

import numpy as np

from tileweave.operators._references import wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    arguments["axis"] = case.axis
    extent = case.m if case.axis == "m" else case.k
    ends = np.sort(case.rng.integers(0, extent + 1, case.g))
    ends[-1:] = ends[-1:] if case.has_tail else extent
    arguments["group_list"] = np.diff(ends, prepend=0) if case.counts else ends
    if case.axis == "k":
        arguments["w"] = case.rng.standard_normal((case.k, case.n)).astype(arguments["x"].dtype)


def group_matmul(x: Any, w: Any, group_list: Any, axis: str = "m", counts: bool = False) -> Any:
    x, ends = wide(x), np.cumsum(group_list) if counts else group_list
    y = np.zeros((len(x), w.shape[-1]) if axis == "m" else (len(ends), len(x), w.shape[-1]))
    for g, part in enumerate(map(slice, [0, *ends], ends)):
        if axis == "m":
            y[part] = x[part] @ wide(w[g])
        else:
            y[g] = x[:, part] @ wide(w[part])
    return y
