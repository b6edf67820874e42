from types import SimpleNamespace
from typing import Any

import numpy as np

from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_operand


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name in ("a", "b"):
        (rows, depth), dtype = arguments[name].shape, arguments[name].dtype
        own = SimpleNamespace(rng=case.rng, k=depth)
        arguments[name], arguments[f"{name}_scales"] = mx_operand(own, rows, dtype)


def alltoall_quant_matmul(
    a: Any, a_scales: Any, b: Any, b_scales: Any, bias: Any = None, out_dtype: Any = None
) -> list[Any]:
    """Each list has an entry for each rank."""
    rows = np.split(np.hstack(list(map(dequantized, a, a_scales))), len(a))
    weights = zip(rows, map(dequantized, b, b_scales), bias or [None] * len(b), strict=True)
    return [x @ weight.T + wide(own) for x, weight, own in weights]
