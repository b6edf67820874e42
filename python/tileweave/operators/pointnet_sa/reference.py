from typing import Any

from tileweave.operators._references import wide


def pointnet_sa(points: Any, weight: Any) -> Any:
    return (wide(points) @ wide(weight).T).max(1)
