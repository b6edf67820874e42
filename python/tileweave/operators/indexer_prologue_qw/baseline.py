from typing import Any

from torch import Tensor

from tileweave.operators._baselines import fp4, mx, rope


def plain(
    x: Tensor, w_w: Tensor, cos: Tensor, sin: Tensor, softmax_scale: float, **given: Any
) -> tuple[Tensor, Tensor, Tensor]:
    qr, w_qb = (mx(given[name], given[f"{name}_scales"]) for name in ("qr", "w_qb"))
    q, scales = fp4(rope((qr @ w_qb.T).view(len(x), len(w_w), -1), cos[:, None], sin[:, None]))
    return q, scales.unflatten(-1, (-1, 2)), x.float() @ w_w.float().T * softmax_scale
