from typing import Any

import numpy as np

from tileweave.operators import _roundings as rd
from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_weight, tables


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name in ("w_a", "w_b"):
        arguments[name], arguments[f"{name}_scales"] = mx_weight(case, *arguments[name].shape)
    arguments |= tables(case, case.t, 64)


def _floor_scale(top: Any) -> Any:
    return np.where(top < 2.0**-118, 0, np.ldexp(1.0, np.frexp(top)[1] - 9))


def attn_epilogue(
    x: Any, cos: Any, sin: Any, w_a: Any, w_a_scales: Any, w_b: Any, w_b_scales: Any
) -> Any:
    turned = rd.rope(wide(x), 0, cos[:, None], -sin[:, None])
    a = rd.quantized(*turned, _floor_scale, before=rd.bf16)
    shape, parts = (len(x), len(w_a), w_a.shape[2]), []
    for g, weight in enumerate(map(dequantized, w_a, w_a_scales)):
        y, slack = rd.product(a.values.reshape(shape)[:, g], weight)
        slack += a.spread.reshape(shape)[:, g] @ abs(weight).T
        parts.append(rd.quantized(y, slack, _floor_scale, before=rd.bf16))
    weight = dequantized(w_b, w_b_scales).T
    values, spread = (np.hstack([part[field] for part in parts]) for field in (2, 3))
    return rd.masked(values @ weight, spread @ abs(weight))
