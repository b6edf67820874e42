from typing import Any

from tileweave.operators._references import wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    if case.cores:
        arguments["cores"] = case.cores


def matmul_streamk(a: Any, b: Any, cores: int | None = None) -> Any:
    return wide(a) @ wide(b)
