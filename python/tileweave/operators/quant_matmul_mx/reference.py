from typing import Any

import numpy as np

from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_operand


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name, rows in (("a", case.m), ("b", case.n)):
        dtype = arguments[name].dtype
        transposed = name in case.transposed and not (dtype == np.uint8 and rows % 2)
        arguments[name], arguments[f"{name}_scales"] = mx_operand(case, rows, dtype, transposed)
        arguments[f"{name}_transposed"] = transposed


def quant_matmul_mx(
    a: Any,
    a_scales: Any,
    b: Any,
    b_scales: Any,
    bias: Any = None,
    a_transposed: bool = False,
    b_transposed: bool = False,
    out_dtype: Any = None,
) -> Any:
    return dequantized(a, a_scales, a_transposed) @ dequantized(b, b_scales, b_transposed).T + wide(
        bias
    )
