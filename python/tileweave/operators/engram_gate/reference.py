from typing import Any

import numpy as np

from tileweave.operators._references import sigmoid, wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    # A score of exactly 0 counts as positive.
    arguments["key"][1::7] = 0
    if "image_mask" in arguments:
        arguments["image_mask"] = case.rng.random(case.t) < 0.2


def engram_gate(
    x: Any,
    key: Any,
    value: Any,
    weight: Any,
    image_mask: Any = None,
    eps: float = 1e-6,
    clamp: float = 1e-6,
) -> Any:
    x, key = wide(x), wide(key)
    norms = np.sqrt((x * x).mean(-1) + eps) * np.sqrt((key * key).mean(-1) + eps)
    a = (x * weight * key).sum(-1) / (norms * np.sqrt(x.shape[-1]))
    gate = sigmoid(np.copysign(np.sqrt(np.maximum(np.abs(a), clamp)), a + 0.0))
    y = x + gate[..., None] * wide(value)[..., None, :]
    return y if image_mask is None else np.where(image_mask[..., None, None], x, y)
