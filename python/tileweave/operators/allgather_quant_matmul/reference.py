from typing import Any

import numpy as np

from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_operand


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name, rows in (("a", case.m), ("b", case.n)):
        arguments[name], arguments[f"{name}_scales"] = mx_operand(case, rows, arguments[name].dtype)


def allgather_quant_matmul(
    a: Any, a_scales: Any, b: Any, b_scales: Any, bias: Any = None, out_dtype: Any = None
) -> list[Any]:
    """Each list has an entry for each rank."""
    rows = np.concatenate(list(map(dequantized, a, a_scales)))
    weights = zip(map(dequantized, b, b_scales), bias or [None] * len(b), strict=True)
    return [rows @ weight.T + wide(own) for weight, own in weights]
