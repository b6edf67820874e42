from typing import Any

from tileweave.operators._references import wide


def matmul(a: Any, b: Any) -> Any:
    return wide(a) @ wide(b)
