"""Arguments that PyTorch turns down before a kernel could tell the other ranks."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from tileweave.torch._adapter import adapter

FORMATS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
DTYPES = {name: dtype for dtype, name in FORMATS.items()}

_T = TypeVar("_T")

# What the arguments that are no tensors must be, besides None.
_KINDS: dict[str, tuple[type, str]] = {
    "dim": (int, "an integer"),
    "num_experts": (int, "an integer"),
    "activation": (str, "a name such as 'swiglu'"),
    "activations": (str, "a name such as 'int8'"),
    "format": (str, "a name such as 'mxfp8'"),
    "out_dtype": (torch.dtype, "a torch.dtype"),
}


class MisfitError(RuntimeError):
    """An argument that is found to be wrong in Python."""


def describe_misfit(name: str, value: object) -> str | None:
    """What keeps an argument from reaching a CPU kernel at all, if anything does."""
    if name in _KINDS:
        kind, wanted = _KINDS[name]
        return None if isinstance(value, kind) else f"{name} is {value!r}; it must be {wanted}"
    if not isinstance(value, torch.Tensor):
        return f"{name} is a {type(value).__name__}; it must be a tensor"
    if not value.is_cpu:
        return f"{name} is on {value.device}; it must be on the CPU"
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        return f"{name} is sparse, nested or quantized; it must be an ordinary dense tensor"
    if type(value).__name__ in ("DTensor", "ShardedTensor"):
        return f"{name} is a {type(value).__name__}; pass its to_local()"
    return None


def require_fit(**arguments: object) -> None:
    for name, value in arguments.items():
        if problem := describe_misfit(name, value):
            raise MisfitError(problem)


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def refuse(name: str, group_name: str, problem: str) -> NoReturn:
    try:
        adapter.refuse(group_name, name, problem)
    except RuntimeError as error:
        raise error from None
    raise AssertionError("refuse() always raises")


def prepared(name: str, group: dist.ProcessGroup, prepare: Callable[[], _T]) -> _T:
    """What `prepare` returns. If it finds a misfit, the call `name` is refused on all ranks."""
    try:
        return prepare()
    except MisfitError as error:
        refuse(name, group.group_name, str(error))


def autocast(value: Any) -> Any:
    """As torch.autocast treats the arguments of a matmul."""
    if isinstance(value, torch.Tensor) and value.dtype in FORMATS:
        return value.to(torch.get_autocast_dtype("cpu"))
    return value
