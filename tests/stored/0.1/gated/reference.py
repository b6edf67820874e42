from typing import Any

import numpy as np


def gated(x: Any, gate: Any, scale: float) -> Any:
    """In float64, from the definition, and sharing nothing with the kernel."""
    x, gate = x.astype(np.float64), gate.astype(np.float64)
    return scale * x * gate / (1 + np.exp(-gate))
