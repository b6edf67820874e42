from typing import Any

import numpy as np

from tileweave.operators._references import NOT_FINITE, wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    if case.data == "infinite" and arguments["x"].size:
        arguments["x"].flat[case.rng.integers(0, arguments["x"].size, 3)] = NOT_FINITE


def voxel_conv(
    x: Any,
    weight: Any,
    stride: Any = (1, 1),
    padding: Any = (0, 0, 0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
) -> Any:
    x = np.pad(wide(x), [(0, 0), (0, 0), padding[:2], padding[2:]])
    (co, part, kh, kw), (sh, sw), (dh, dw) = weight.shape, stride, dilation
    ho, wo = (x.shape[2] - dh * (kh - 1) - 1) // sh + 1, (x.shape[3] - dw * (kw - 1) - 1) // sw + 1
    y = np.zeros((len(x), groups, co // groups, ho * wo))
    for u, v in np.ndindex(kh, kw):
        shifted = x[:, :, u * dh :: sh, v * dw :: sw][:, :, :ho, :wo].reshape(
            len(x), groups, part, ho * wo
        )
        y += wide(weight[:, :, u, v]).reshape(groups, co // groups, part) @ shifted
    return y.reshape(len(x), co, ho, wo)
