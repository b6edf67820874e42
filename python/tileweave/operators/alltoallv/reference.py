from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def alltoallv(x: list[Array], counts: list[Array]) -> tuple[list[Array], list[Array]]:
    """Each list has an entry for each rank. Only the rows that are defined are returned."""
    parts = [np.split(rows, np.cumsum(each)) for rows, each in zip(x, counts, strict=True)]
    return [np.concatenate([sent[rank] for sent in parts]) for rank in range(len(x))], list(
        np.transpose(counts)
    )
