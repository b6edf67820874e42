from typing import Any

import numpy as np

from tileweave.operators._references import wide


def fused_matmul(
    a: Any,
    b: Any,
    add: Any = None,
    mul: Any = None,
    activation: str = "none",
    out_dtype: Any = None,
) -> Any:
    x = wide(a) @ wide(b).T + wide(add)
    gelu = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x))) / 2
    return {"none": x, "relu": np.maximum(x, 0), "gelu": gelu}[activation] * (
        1 if mul is None else wide(mul)
    )
