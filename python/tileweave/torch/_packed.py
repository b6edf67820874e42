"""Weights that are laid out once for this CPU's kernels."""

from typing import Any

import torch

from tileweave.torch._adapter import ops

FORMATS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_PICKLE_VERSION = 1


class PackedWeight:
    """An immutable copy of a [K,N] weight, made by `pack_weight`. It gets no gradient."""

    def __init__(self, data: torch.Tensor, shape: torch.Size, format: str) -> None:
        self._data = data
        self._shape = shape
        self._format = format

    @property
    def shape(self) -> torch.Size:
        return self._shape

    @property
    def format(self) -> str:
        return self._format

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    def dequantize(self) -> torch.Tensor:
        """The stored values, as an FP32 [K,N] tensor."""
        return self._unpack(torch.float32)

    def _unpack(self, dtype: torch.dtype) -> torch.Tensor:
        values: torch.Tensor = ops._unpack_weight.default(self._data, self._shape[0], dtype)
        return values

    def __repr__(self) -> str:
        return f"PackedWeight(shape={list(self._shape)}, format={self._format!r})"

    # The layout depends on the CPU, so what is stored are the values.
    def __getstate__(self) -> dict[str, Any]:
        dtype = next(dtype for dtype, name in FORMATS.items() if name == self._format)
        return {"version": _PICKLE_VERSION, "format": self._format, "values": self._unpack(dtype)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _PICKLE_VERSION:
            raise RuntimeError(
                f"this PackedWeight was stored in version {state.get('version')} of the format, "
                f"and this release reads version {_PICKLE_VERSION}; upgrade Tileweave"
            )
        vars(self).update(vars(pack_weight(state["values"], state["format"])))


torch.serialization.add_safe_globals([PackedWeight])


def pack_weight(b: torch.Tensor, format: str | None = None) -> PackedWeight:
    """Packs a [K,N] weight as "fp32", "bf16" or "fp16"; by default in its own type.

    Pass `linear.weight.t()` for an nn.Linear. Later changes to `b` do not reach the copy.
    """
    if problem := describe_misfit("b", b):
        raise RuntimeError(f"pack_weight: {problem}")
    if not isinstance(format, str | None):
        raise RuntimeError(f"pack_weight: format is {format!r}; it must be a name such as 'bf16'")
    format = FORMATS.get(b.dtype, "fp32") if format is None else format
    return PackedWeight(ops._pack_weight.default(b.detach(), format), b.shape, format)


def describe_misfit(name: str, value: object) -> str | None:
    """What keeps an argument from reaching a CPU kernel at all, if anything does."""
    if not isinstance(value, torch.Tensor):
        return f"{name} is a {type(value).__name__}; it must be a tensor"
    if not value.is_cpu:
        return f"{name} is on {value.device}; it must be on the CPU"
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        return f"{name} is sparse, nested or quantized; it must be an ordinary dense tensor"
    if type(value).__name__ == "DTensor":
        return f"{name} is a DTensor; pass its to_local()"
    return None
