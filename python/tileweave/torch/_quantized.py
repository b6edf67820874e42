"""Tensors that are quantized along their last dimension."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._arguments import FORMATS, MisfitError, require_fit
from tileweave.torch._formats import TRAITS
from tileweave.torch._groups import shard_of

BLOCK = TRAITS["mxfp4"].block
MX_FORMATS = {"e4m3": "mxfp8", "e5m2": "mxfp8_e5m2", "e2m1": "mxfp4"}
_ELEMENT_TYPES = {
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float4_e2m1fn_x2: "e2m1",
}
_PICKLE_VERSION = 1

_Self = TypeVar("_Self", bound="Quantized")


def stored_dim(dim: int, dims: int, is_exchanged: bool) -> int:
    """Where codes have a dimension of values whose last two may be exchanged."""
    return 2 * dims - 3 - dim if is_exchanged and dim >= dims - 2 else dim


def check_version(kind: str, state: dict[str, Any], newest: int) -> None:
    if state.get("version") not in range(1, newest + 1):
        raise RuntimeError(
            f"this {kind} was stored in version {state.get('version')} of the format, "
            f"and this release reads up to version {newest}; upgrade Tileweave"
        )


class Quantized:
    """Codes and their scales. Neither has a gradient."""

    order: Tensor | None = None

    def __init__(self, data: Tensor, scales: Tensor, storage: str, depth: int) -> None:
        self.data = data
        self.scales = scales
        self._storage = storage  # As pack_weight names it.
        self._depth = depth
        self._transposed = False

    def _check_shapes(self) -> None:
        lead = list(self.data.shape[:-1])
        data = [*lead, TRAITS[self._storage].code_bytes(self._depth)]
        scales = [*lead, TRAITS[self._storage].scale_count(self._depth)]
        if self._depth < 0 or list(self.data.shape) != data or list(self.scales.shape) != scales:
            raise MisfitError(
                f"data has shape {list(self.data.shape)} and scales {list(self.scales.shape)}; "
                f"for rows of {self._depth} {self._storage} values they must be {data} and {scales}"
            )

    @property
    def shape(self) -> torch.Size:
        *lead, last = *self.data.shape[:-1], self._depth
        return torch.Size([*lead[:-1], last, lead[-1]] if self._transposed else [*lead, last])

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.scales.nbytes

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        values: Tensor = ops._dequantize.default(
            self.data, self.scales, self._storage, self._depth, dtype
        )
        if self.order is not None:
            columns = self.order.long().unsqueeze(-2).expand_as(values)
            values = torch.empty_like(values).scatter_(-1, columns, values)
        return values.mT if self._transposed else values

    def t(self: _Self) -> _Self:
        """Exchanges the last two dimensions, which makes an [N,K] weight a `b`.

        `data` and `scales` stay as they are.
        """
        if self.data.dim() < 2:
            raise RuntimeError(f"the shape is {list(self.shape)}; t() needs two dimensions")
        other = copy.copy(self)
        other._transposed = not self._transposed
        return other

    mT = property(t)  # noqa: N815

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self: _Self, index: int | slice | Tensor) -> _Self:
        """Selects along the first dimension, such as a rank's experts."""
        allowed = self.data.dim() - self._transposed > 1
        if (
            not allowed
            or not isinstance(index, int | slice | Tensor)
            or getattr(index, "ndim", 0) > 1
        ):
            raise RuntimeError(
                f"{self!r} can be indexed only along its first dimension, and only if that is not "
                "the quantized one; see tensor_split"
            )
        return self._along(0, lambda x: x[index])

    def tensor_split(self: _Self, sections: int, dim: int = 0) -> tuple[_Self, ...]:
        """As torch.tensor_split, except that whole blocks are divided. No value changes."""
        dims = self.data.dim()
        if not isinstance(sections, int) or sections < 1 or not -dims <= dim < dims:
            raise RuntimeError(
                f"sections is {sections!r} and dim is {dim}; it needs a positive integer, and one "
                f"of the {dims} dimensions"
            )
        dim = stored_dim(dim % dims, dims, self._transposed)
        if dim < dims - 1:
            return tuple(
                self._along(dim, lambda x, i=i: x.tensor_split(sections, dim)[i])  # type: ignore[misc]
                for i in range(sections)
            )
        unit = TRAITS[self._storage].unit
        return tuple(
            self._columns(shard_of(self._depth, sections, i, unit)) for i in range(sections)
        )

    def _columns(self: _Self, run: range) -> _Self:
        """`run` begins a block."""
        if len(run) == self._depth:
            return self
        if self.order is not None:
            raise RuntimeError(f"{self!r} has an activation order, so its blocks cannot be divided")
        traits = TRAITS[self._storage]

        def cut(x: Tensor, count: Callable[[int], int]) -> Tensor:
            return x[..., count(run.start) :][..., : count(len(run))]

        scales = cut(self.scales, traits.scale_count) if traits.block else self.scales
        return self._like(cut(self.data, traits.code_bytes), scales, len(run))

    def _along(self: _Self, dim: int, select: Callable[[Tensor], Tensor]) -> _Self:
        """Applies to the codes and scales what `select`s along a dimension other than the last."""
        other = self._like(select(self.data), select(self.scales), self._depth)
        if self.order is not None and dim < self.data.dim() - 2:
            other.order = select(self.order)
        return other

    def _like(self: _Self, data: Tensor, scales: Tensor, depth: int) -> _Self:
        other = copy.copy(self)
        other.data, other.scales, other._depth = data, scales, depth
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={list(self.shape)}, {self._storage})"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION} | {k.lstrip("_"): v for k, v in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(type(self).__name__, state, _PICKLE_VERSION)
        Quantized.__init__(self, state["data"], state["scales"], state["storage"], state["depth"])
        self._transposed = state["transposed"]
        if state.get("order") is not None:
            self.order = state["order"]


def _element_of(storage: object) -> Any:
    """Turns "mxfp4" into "e2m1", and leaves what is no such name alone."""
    return next((name for name, each in MX_FORMATS.items() if each == storage), storage)


def _storage_of(format: object) -> str:
    if not isinstance(format, str) or format not in MX_FORMATS:
        raise MisfitError(f"format is {format!r}; it must be 'e4m3', 'e5m2' or 'e2m1'")
    return MX_FORMATS[format]


class MXTensor(Quantized):
    """Blocks of 32 "e4m3", "e5m2" or "e2m1" values, each with an E8M0 scale.

    For K values in a row, `data` is uint8 [...,K], or for e2m1 [...,⌈K/2⌉] with the first of two
    values in the low half of a byte. `scales` is uint8 [...,⌈K/32⌉]. Give `columns` if K is odd.
    """

    def __init__(
        self, data: Tensor, scales: Tensor, format: str, *, columns: int | None = None
    ) -> None:
        require_fit(data=data, scales=scales)
        format = _element_of(format)
        storage = _storage_of(format)
        if data.dim() == 0 or (
            data.dtype != torch.uint8 and _ELEMENT_TYPES.get(data.dtype) != format
        ):
            raise MisfitError(
                f"data is {data.dtype} {list(data.shape)}; it must be rows of uint8 or {format}"
            )
        if scales.dtype not in (torch.uint8, torch.float8_e8m0fnu):
            raise MisfitError(f"scales is {scales.dtype}; it must be uint8 or float8_e8m0fnu")
        depth = data.shape[-1] * (2 if format == "e2m1" else 1) if columns is None else columns
        data, scales = data.detach().view(torch.uint8), scales.detach().view(torch.uint8)
        super().__init__(data, scales, storage, depth)
        self._check_shapes()

    @property
    def format(self) -> str:
        return str(_element_of(self._storage))

    @classmethod
    def from_gpt_oss(cls, blocks: Tensor, scales: Tensor) -> "MXTensor":
        """[...,N,K] from a checkpoint's `blocks` [...,N,K/32,16] and `scales` [...,N,K/32]."""
        require_fit(blocks=blocks, scales=scales)
        if blocks.dim() < 2 or blocks.shape != (*scales.shape, BLOCK // 2):
            raise MisfitError(
                f"blocks has shape {list(blocks.shape)} and scales {list(scales.shape)}; they must "
                "be [...,N,K/32,16] and [...,N,K/32]"
            )
        return cls(blocks.flatten(-2), scales, "e2m1")

    @classmethod
    def from_torchao(cls, tensor: Any) -> "MXTensor":
        """From torchao's MXTensor, with row-major or swizzled scales."""
        if not hasattr(tensor, "qdata") or not hasattr(tensor, "elem_dtype"):
            raise MisfitError(f"tensor is a {type(tensor).__name__}; it must be torchao's MXTensor")
        if tensor.elem_dtype not in _ELEMENT_TYPES or tensor.block_size != BLOCK:
            raise MisfitError(
                f"the tensor has blocks of {tensor.block_size} {tensor.elem_dtype}; they must be "
                "of 32 E4M3, E5M2 or E2M1 values"
            )
        format, data, scales = _ELEMENT_TYPES[tensor.elem_dtype], tensor.qdata, tensor.scale
        transposed = data.dim() > 1 and data.stride(-2) < data.stride(-1)
        if transposed:
            data, scales = data.mT, scales.mT
        blocks = data.shape[-1] * (2 if format == "e2m1" else 1) // BLOCK
        scales = scales.view(torch.uint8)
        if getattr(tensor, "is_swizzled_scales", False):
            scales = _unswizzle(scales, data.shape[:-1].numel(), blocks)
        result = cls(data, scales.reshape(*data.shape[:-1], blocks), format)
        return result.t() if transposed else result


def _unswizzle(scales: Tensor, rows: int, blocks: int) -> Tensor:
    """Swizzled scales are tiles of 128 × 4, each stored as [row % 32][row // 32][column]."""
    down, across = -(-rows // 128), -(-blocks // 4)
    if scales.numel() != down * across * 512:
        raise MisfitError(
            f"there are {scales.numel()} swizzled scales; {rows} rows of {blocks} blocks need "
            f"{down * across * 512}"
        )
    tiles = scales.reshape(down, across, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(128 * down, 4 * across)[:rows, :blocks]


class Int8Tensor(Quantized):
    """int8 `data` [...,K], with FP32 `scales` [...,1]: one for each token, or each channel."""

    def __init__(self, data: Tensor, scales: Tensor) -> None:
        require_fit(data=data, scales=scales)
        if data.dim() == 0 or data.dtype != torch.int8 or scales.dtype not in FORMATS:
            raise MisfitError(
                f"data is {data.dtype} {list(data.shape)} and scales is {scales.dtype}; they "
                "must be rows of int8, and float32, bfloat16 or float16"
            )
        if scales.dim() == data.dim() - 1:
            scales = scales.unsqueeze(-1)
        super().__init__(data, scales.detach().float(), "int8", data.shape[-1])
        self._check_shapes()


torch.serialization.add_safe_globals([MXTensor, Int8Tensor])


def mx_quantize(x: Tensor, format: str, scale_rule: str = "floor") -> MXTensor:
    """Quantizes the last dimension to "e4m3", "e5m2" or "e2m1", in blocks of 32.

    Under "floor", the rule of OCP MX, a block's largest values may be clamped. Under "rceil"
    none is.
    """
    require_fit(x=x)
    if scale_rule not in ("floor", "rceil"):
        raise RuntimeError(f"scale_rule is {scale_rule!r}; it must be 'floor' or 'rceil'")
    storage = _storage_of(_element_of(format))
    codes, scales = ops._quantize.default(x.detach(), storage, scale_rule == "rceil")
    return MXTensor(codes, scales, format, columns=x.shape[-1])


def int8_quantize(x: Tensor) -> Int8Tensor:
    """Quantizes each row of the last dimension, by its largest magnitude over 127."""
    require_fit(x=x)
    return Int8Tensor(*ops._quantize.default(x.detach(), "int8", False))


def as_input(name: str, x: Any, activations: Any, out_dtype: Any) -> tuple[tuple[Any, ...], Any]:
    """The operators' arguments (a, scales, format, depth) for an input, and the result's type."""
    if activations is not None:
        require_fit(activations=activations)
    if activations == "exact":
        activations = None
    if out_dtype is not None:
        require_fit(out_dtype=out_dtype)
    if not isinstance(x, Quantized):
        require_fit(**{name: x})
        return (x, None, activations, 0), out_dtype or x.dtype
    if not TRAITS[x._storage].for_activations:
        raise MisfitError(f"{name} is {x._storage}, which only weights can be")
    if x._transposed:
        raise MisfitError(f"{name} is transposed; it must be quantized along its last dimension")
    if activations not in (None, x._storage):
        raise MisfitError(f"activations is {activations!r}, but {name} is {x._storage} already")
    return (x.data, x.scales, x._storage, x._depth), out_dtype or torch.bfloat16
