from typing import Any

from tileweave.operators._references import from_hifloat8, to_hifloat8, wide


def prepare(arguments: dict[str, Any], case: Any) -> None:
    if case.hifloat8 and case.A == "i8":
        arguments["hifloat8"] = True
        for name in "ab":
            arguments[name] = to_hifloat8(case.rng.standard_normal(arguments[name].shape))


def quant_matmul(
    a: Any, b: Any, a_scale: float, b_scale: float, hifloat8: bool = False, out_dtype: Any = None
) -> Any:
    decode = from_hifloat8 if hifloat8 else wide
    return a_scale * b_scale * (decode(a) @ decode(b))
