from typing import Any

import numpy as np

from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_operand


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name, rows in (("a", case.m), ("b", case.n)):
        arguments[name], arguments[f"{name}_scales"] = mx_operand(case, rows, arguments[name].dtype)


def dual_level_quant_matmul(
    a: Any,
    a_scales: Any,
    a_outer: Any,
    b: Any,
    b_scales: Any,
    b_outer: Any,
    bias: Any = None,
    out_dtype: Any = None,
) -> Any:
    group = np.arange(2 * a.shape[1]) // 512
    left, right = (
        dequantized(a, a_scales) * a_outer[:, group],
        dequantized(b, b_scales).T * b_outer[group],
    )
    return left @ right + wide(bias)
