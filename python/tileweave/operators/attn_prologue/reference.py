from typing import Any

import ml_dtypes
import numpy as np

from tileweave.operators import _roundings as rd
from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_weight, tables


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name in ("x", "w_qa", "w_qb", "w_kv"):
        arguments[name], arguments[f"{name}_scales"] = mx_weight(case, *arguments[name].shape)
    arguments["cache_index"] = case.rng.permutation(len(arguments["cache"]) * case.ps)[: case.t]
    arguments["cache_index"][1::7] = -1 if case.skips else arguments["cache_index"][1::7]
    arguments |= tables(case, case.t, case.dr)


def attn_prologue(
    gamma_q: Any, gamma_kv: Any, cos: Any, sin: Any, cache: Any, eps: float = 1e-6, **given: Any
) -> tuple[Any, Any, Any, Any]:
    x, w_qa, w_qb, w_kv = (
        dequantized(given[name], given[f"{name}_scales"]) for name in ("x", "w_qa", "w_qb", "w_kv")
    )
    qr = rd.quantized(*rd.rms(*rd.product(x, w_qa), wide(gamma_q), eps), before=rd.bf16)
    shape = len(x), len(w_qb) // len(w_kv), len(w_kv)
    q, spread = (qr.values @ w_qb.T).reshape(shape), (qr.spread @ abs(w_qb).T).reshape(shape)
    q = rd.masked(*rd.rope(q, spread, cos[:, None], sin[:, None]))
    kv = rd.quantized(*rd.rope(*rd.rms(*rd.product(x, w_kv), wide(gamma_kv), eps), cos, sin))
    scales = (2.0 ** (wide(kv.scales.data) - 127)).astype(ml_dtypes.bfloat16).view(np.uint8)
    rows = np.ma.hstack([kv.bytes(), np.ma.array(scales, mask=kv.scales.mask.repeat(2, 1))])
    paired = qr.scales.reshape(len(x), len(w_qa) // 64, 2)
    return q, qr.codes, paired, rd.with_rows(cache, given["cache_index"], rows)
