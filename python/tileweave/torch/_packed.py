"""Weights that are laid out once for this CPU's kernels."""

from typing import Any

import torch

from tileweave.torch._adapter import ops
from tileweave.torch._arguments import DTYPES, FORMATS, MisfitError, require_fit
from tileweave.torch._block_tensor import from_codes
from tileweave.torch._quantized import MXTensor, Quantized, check_version

# Version 1 has the same fields, but neither quantized weights nor stacks.
_PICKLE_VERSION = 2


class PackedWeight:
    """An immutable copy of a [K,N] or [E,K,N] weight, from `pack_weight`. It gets no gradient."""

    _drops_gradient = False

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

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The stored values, as a tensor of this shape."""
        values: torch.Tensor = ops._unpack_weight.default(self._data, self._shape[-2], dtype)
        return values

    def __repr__(self) -> str:
        return f"PackedWeight(shape={list(self._shape)}, format={self._format!r})"

    # The layout depends on the CPU, so what is stored are the values.
    def __getstate__(self) -> dict[str, Any]:
        if self._format in DTYPES:
            values: Any = self.dequantize(DTYPES[self._format])
        else:
            values = unpack_codes(self._data, self._format, self._shape[-2]).t()
        return {"version": _PICKLE_VERSION, "format": self._format, "values": values}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version("PackedWeight", state, _PICKLE_VERSION)
        vars(self).update(vars(pack_weight(state["values"], state["format"])))


torch.serialization.add_safe_globals([PackedWeight])


def pack_weight(b: torch.Tensor | Quantized, format: str | None = None) -> PackedWeight:
    """Packs a [K,N] weight, or a stack [E,K,N] of experts' weights.

    `format` is one of docs/quantization.md, such as "bf16", "mxfp4" or "q4_k"; by default that of
    `b`. Pass `linear.weight.t()` for an nn.Linear, and `w.t()` for a quantized [N,K] tensor, whose
    values are kept. Later changes to `b` do not reach the copy.

    A backward pass through a weight that was packed while it needed a gradient raises. To freeze
    it, pack `b.detach()`.
    """
    try:
        packed = _pack(MXTensor.from_torchao(b) if hasattr(b, "elem_dtype") else b, format)
    except MisfitError as error:
        raise RuntimeError(f"pack_weight: {error}") from None
    packed._drops_gradient = getattr(b, "requires_grad", False) and torch.is_grad_enabled()
    return packed


def _pack(b: torch.Tensor | Quantized, format: str | None, name: str = "b") -> PackedWeight:
    if format is not None:
        require_fit(format=format)
    if not isinstance(b, Quantized):
        require_fit(b=b)
        format = FORMATS.get(b.dtype, "fp32") if format is None else format
        return PackedWeight(ops._pack_weight.default(b.detach(), format), b.shape, format)
    if not b._transposed or b.data.dim() > 3:
        raise MisfitError(
            f"{name} is {b!r}; a weight is [K,N] or [E,K,N] and quantized along K, so quantize it "
            "as [N,K] and pass its .t()"
        )
    if format not in (None, b._storage):
        raise MisfitError(
            f"format is {format!r}, but b is {b._storage}; pack b.dequantize() instead"
        )
    return PackedWeight(pack_codes(b), b.shape, b._storage)


def pack_codes(codes: Quantized) -> torch.Tensor:
    packed: torch.Tensor = ops._pack_codes.default(
        codes.data, codes.scales, codes._storage, codes._depth, codes.order
    )
    return packed


def unpack_codes(packed: torch.Tensor, format: str, depth: int) -> Quantized:
    """As [...,N,K]."""
    order = ops._unpack_order.default(packed, depth)
    is_plain = bool((order == torch.arange(depth)).all())
    codes, scales = ops._unpack_codes.default(packed, format, depth)
    return from_codes(codes, scales, format, depth, None if is_plain else order)


def as_weight(name: str, b: Any) -> torch.Tensor:
    """A weight as the operators take it. One that is quantized is packed for the call."""
    if isinstance(b, Quantized):
        b = _pack(b, None, name)
    if isinstance(b, PackedWeight):
        return b._data
    require_fit(**{name: b})
    tensor: torch.Tensor = b
    return tensor
