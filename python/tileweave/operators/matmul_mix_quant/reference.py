from typing import Any

from tileweave.operators._references import dequantized, wide
from tileweave.operators._samples import mx_operand


def prepare(arguments: dict[str, Any], case: Any) -> None:
    for name, rows in (("a", case.m), ("b", case.n)):
        arguments[name], arguments[f"{name}_scales"] = mx_operand(case, rows, arguments[name].dtype)


def matmul_mix_quant(a: Any, a_scales: Any, b: Any, b_scales: Any, bias: Any = None) -> Any:
    return dequantized(a, a_scales) @ dequantized(b, b_scales).T + wide(bias)
