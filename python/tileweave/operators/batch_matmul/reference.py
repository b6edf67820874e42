from typing import Any

import numpy as np

from tileweave.operators._references import wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    if case.form == "shared" and case.p and case.q:
        arguments["b"] = arguments["b"][0, 0]
    if case.form == "crossed" and case.p and case.q:
        arguments["a"], arguments["b"] = arguments["a"][:, None, None, :1], arguments["b"][0]
    if case.form == "biased":
        arguments["bias"] = case.rng.standard_normal((case.p, case.q, case.n), np.float32)


def batch_matmul(a: Any, b: Any, bias: Any = None) -> Any:
    return wide(a) @ wide(b).swapaxes(-1, -2) + (0 if bias is None else wide(bias)[..., None, :])
