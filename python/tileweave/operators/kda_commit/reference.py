from typing import Any

import numpy as np

from tileweave.operators._references import wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    arguments["accepted"] = case.rng.integers(case.s * (1 - case.ragged), case.s + 1, case.b)
    arguments["decay"] = case.rng.random(arguments["decay"].shape, np.float32)


def kda_commit(checkpoint: Any, u: Any, k: Any, decay: Any, accepted: Any) -> Any:
    states = wide(checkpoint)
    for b, count in enumerate(accepted):
        for t in range(count):
            states[b] = (
                states[b] * decay[b, t, :, None] + wide(u[b, t, ..., None]) * k[b, t, :, None]
            )
    return states
