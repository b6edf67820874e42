from typing import Any

import numpy as np

from tileweave.operators import _roundings as rd
from tileweave.operators._references import dequantized, up2, wide
from tileweave.operators._samples import mx_weight, tables


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name in ("qr", "w_qb"):
        arguments[name], arguments[f"{name}_scales"] = mx_weight(case, *arguments[name].shape)
    arguments["w_qb"][: 32 * case.has_zeros] = 0
    arguments |= tables(case, case.t, 64)


def indexer_prologue_qw(
    x: Any, w_w: Any, cos: Any, sin: Any, softmax_scale: float, **given: Any
) -> tuple[Any, Any, Any]:
    qr, w_qb = (dequantized(given[name], given[f"{name}_scales"]) for name in ("qr", "w_qb"))
    shape = len(x), len(w_w), len(w_qb) // len(w_w)
    values, errors = (each.reshape(shape) for each in rd.product(qr, w_qb))
    y = rd.rope(values, errors, cos[:, None], sin[:, None])
    q = rd.quantized(*y, lambda top: np.where(top == 0, 1, up2(top / 6)), rd.e2m1)
    scales = q.scales.reshape(*shape[:2], shape[2] // 64, 2)
    return q.bytes(is_fp4=True), scales, softmax_scale * wide(x) @ wide(w_w).T
