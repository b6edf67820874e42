"""PyTorch's operators as expressions of the kernel language, on tiles of FP32."""

import math
from collections.abc import Callable
from typing import Any

import torch

from tileweave.torch.replay._graph import Node, View
from tileweave.torch.replay._rules import name_of

TYPES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}

_POWERS = {"2.0": "{0} * {0}", "3.0": "{0} * {0} * {0}", "-0.5": "tl.rsqrt({0})"}
_GELUS = {
    "none": f"{{x}} * 0.5 * (1 + tl.erf({{x}} * {0.5**0.5}))",
    "tanh": "{x} * tl.sigmoid(({x} + 0.044715 * {x} * {x} * {x})" + f" * {(8 / math.pi) ** 0.5})",
}
_FORMS: dict[str, Callable[..., str | None]] = {
    "add": lambda x, y, alpha: f"{x} + {y}" if alpha == "1.0" else f"{x} + {y} * {alpha}",
    "sub": lambda x, y, alpha: f"{x} - {y}" if alpha == "1.0" else f"{x} - {y} * {alpha}",
    "rsub": lambda x, y, alpha: f"{y} - {x} * {alpha}",
    "mul": lambda x, y: f"{x} * {y}",
    "div": lambda x, y, rounding=None: None if rounding else f"{x} / {y}",
    "pow": lambda x, y: _POWERS.get(y, "").format(x) or None,
    "neg": lambda x: f"-{x}",
    "abs": lambda x: f"abs({x})",
    "reciprocal": lambda x: f"1 / {x}",
    "relu": lambda x: f"tl.maximum({x}, 0.0)",
    "silu": lambda x: f"{x} * tl.sigmoid({x})",
    "gelu": lambda x, approximate: _GELUS[approximate].format(x=x),
    "clamp": lambda x, low, high: _bounded("minimum", _bounded("maximum", x, low), high),
    "clone": lambda x, *_: x,
    "_to_copy": lambda x, dtype, *_: (
        f"{x}.astype(tl.{TYPES[dtype]}).astype(tl.f32)" if dtype else x
    ),
}
_FORMS |= {
    name: f"tl.{name}({{}})".format
    for name in ("rsqrt", "sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "erf")
}


def _bounded(function: str, x: str, limit: str | None) -> str:
    return x if limit is None else f"tl.{function}({x}, {limit})"


def is_reduction(node: Node) -> bool:
    return name_of(node.op) in ("sum", "mean")


def expression(node: Node, name: Callable[[View], str]) -> str | None:
    """None if there is none. The columns of each tile are the last axis of its tensor."""
    op, args = name_of(node.op), node.args

    def text(value: Any) -> Any:
        if type(value) is View:
            return name(value)
        return repr(float(value)) if type(value) in (int, float) else value

    def is_last(view: View, dims: Any) -> bool:
        return view.axis < len(view.sizes) - 1 and dims in ((-1,), (len(view.sizes) - 1,))

    if any(type(each) is float and not math.isfinite(each) for each in args):
        return None
    if op in _FORMS:
        return _FORMS[op](*map(text, args))
    if is_reduction(node) and is_last(args[0], args[1]):
        return f"{name(args[0])}.{op}(axis=1)"
    if op == "cat" and all(is_last(view, args[1:]) for view in args[0]):
        return f"tl.concatenate([{', '.join(map(name, args[0]))}], axis=1)"
    if op == "native_layer_norm" and len(args[1]) == 1:
        x, _, weight, bias, eps = map(text, args)
        centred = f"({x} - {x}.mean(axis=1))"
        normed = f"{centred} * tl.rsqrt(({centred} * {centred}).mean(axis=1) + {eps})"
        return normed + (f" * {weight}" if weight else "") + (f" + {bias}" if bias else "")
    return None
