"""Weights as quantized checkpoints hold them."""

import math
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._arguments import FORMATS, MisfitError
from tileweave.torch._formats import TRAITS
from tileweave.torch._quantized import Int8Tensor, MXTensor, Quantized

# The shifts of eight consecutive columns in a word of AWQ's.
_AWQ_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)
_FP8_BLOCK = 128


class BlockTensor(Quantized):
    """[...,N,K] in any quantized format of weights, as uint8 `data` and `scales`.

    If it was quantized in another `order`, [...,K], then stored column i is column order[i].
    """

    def __init__(
        self, data: Tensor, scales: Tensor, format: str, columns: int, order: Tensor | None = None
    ) -> None:
        if format not in TRAITS or not TRAITS[format].is_quantized or TRAITS[format].is_typed:
            raise MisfitError(f"format is {format!r}, which is no format of a BlockTensor")
        _require(torch.uint8, data=data, scales=scales)
        super().__init__(data, scales, format, columns)
        self._check_shapes()
        if order is not None:
            _require_shape("order", order, *data.shape[:-2], columns)
        self.order = order

    @property
    def format(self) -> str:
        return self._storage

    @classmethod
    def from_gguf(cls, data: Any, type: Any) -> "BlockTensor":
        """From a tensor's `data` and `tensor_type` as the gguf package gives them, or "Q4_K"."""
        name = str(getattr(type, "name", type))
        traits = TRAITS.get(format := gguf_format(name) or "")
        if traits is None or not traits.interleaved:
            raise MisfitError(f"type is {name}; it must be one of {', '.join(GGUF_TYPES)}")
        data = data if isinstance(data, Tensor) else torch.tensor(data)
        _require(torch.uint8, data=data)
        blocks, rest = divmod(data.shape[-1], size := traits.code_bytes(traits.block))
        if rest:
            raise MisfitError(f"data has rows of {data.shape[-1]} bytes; a {name} block has {size}")
        return cls(data, data[..., :0], format, blocks * traits.block)

    @classmethod
    def from_groups(
        cls,
        codes: Tensor,
        scales: Tensor,
        zeros: Tensor | None,
        bits: int,
        group_size: int,
        order: Tensor | None = None,
    ) -> Quantized:
        """(codes - zeros) × scales, from int8 `codes` [N,K] that fit so many `bits`, with a sign.

        `scales` and int8 `zeros` are [N,⌈K/group_size⌉].
        """
        _require(torch.int8, codes=codes)
        if bits not in (4, 8):
            raise MisfitError(f"the codes have {bits} bits; they must have 4 or 8")
        columns = codes.shape[-1]
        group_size = max(columns, 1) if group_size == -1 else group_size
        if group_size < 1:
            raise MisfitError(f"group_size is {group_size}; it must be positive, or -1 for all")
        if bits == 8 and zeros is None and group_size >= columns and order is None:
            return Int8Tensor(codes, scales)
        data = codes.view(torch.uint8)
        if bits == 4:  # Stored without a sign.
            if type(codes) is Tensor and bool((data + 8 > 15).any()):
                raise MisfitError(
                    f"codes run from {codes.min()} to {codes.max()}; 4 bits are -8 to 7"
                )
            data = torch.nn.functional.pad(data + 8, (0, columns % 2))
            data = data[..., 0::2] | data[..., 1::2] << 4
        zeros = torch.zeros_like(scales, dtype=torch.int8) if zeros is None else zeros
        _require(torch.int8, zeros=zeros)
        zeros = zeros + 8 if bits == 4 else zeros
        if scales.dtype not in FORMATS:
            raise MisfitError(f"scales is {scales.dtype}; it must be float32, bfloat16 or float16")
        for name, each in (("scales", scales), ("zeros", zeros)):
            _require_shape(name, each, *codes.shape[:-1], -(-columns // group_size))
        size = next((n for n in (128, 64, 32) if group_size % n == 0 or group_size >= columns), 0)
        if not size:
            raise MisfitError(f"the groups have {group_size} values, which is no multiple of 32")
        records = torch.cat([_bytes_of(scales), _bytes_of(zeros)], -1)
        groups = torch.arange(0, columns, size, device=codes.device) // group_size
        format = f"int{bits}_g{size}_{FORMATS[scales.dtype]}"
        return cls(data, records.index_select(-2, groups).flatten(-2), format, columns, order)

    @classmethod
    def from_awq(cls, qweight: Tensor, qzeros: Tensor, scales: Tensor) -> Quantized:
        """[N,K] from AWQ's 4-bit "gemm" tensors: [K,N/8], [G,N/8] and [G,N]."""
        _require(torch.int32, qweight=qweight, qzeros=qzeros)
        _require_shape("scales", scales, len(qzeros), 8 * qweight.shape[-1])
        shifts = torch.tensor(_AWQ_SHIFTS, dtype=torch.int32, device=qweight.device)

        def unpacked(words: Tensor) -> Tensor:
            fields = (words.mT.contiguous().unsqueeze(1) >> shifts.unsqueeze(1)).to(torch.int8)
            return (fields & 15).flatten(0, 1) - 8

        group_size, rest = divmod(len(qweight), max(len(scales), 1))
        if rest or not group_size:
            raise MisfitError(f"{len(qweight)} inputs do not divide into {len(scales)} groups")
        return cls.from_groups(unpacked(qweight), scales.mT, unpacked(qzeros), 4, group_size)

    @classmethod
    def from_gptq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        g_idx: Tensor | None = None,
        *,
        bits: int = 4,
        group_size: int = 128,
        version: int = 1,
    ) -> Quantized:
        """[N,K] from GPTQ's tensors: [K·bits/32,N], [G,N·bits/32], [G,N] and [K].

        The zero points of `version` 1 are stored less one. A `group_size` of -1 is all of K.
        """
        _require(torch.int32, qweight=qweight, qzeros=qzeros)
        if version == 1:  # On whole words, since a zero point of 0 borrowed from its neighbour.
            qzeros = qzeros + (0x11111111 if bits == 4 else 0x01010101)
        codes = unpack_words(qweight.mT, bits)
        codes = codes if g_idx is None else codes[:, : len(g_idx)]
        group_size = codes.shape[1] if group_size == -1 else group_size
        order = None if g_idx is None else order_of_groups(g_idx, group_size)
        codes = codes if order is None else codes.index_select(1, order.to(codes.device))
        zeros = unpack_words(qzeros, bits)[:, : len(codes)].mT
        return cls.from_groups(codes, scales.mT, zeros, bits, group_size, order)

    @classmethod
    def from_fp8(
        cls, weight: Tensor, scales: Tensor, block: tuple[int, int] = (_FP8_BLOCK, _FP8_BLOCK)
    ) -> "BlockTensor":
        """From E4M3 [...,N,K], with one scale, one for each channel, or one for each `block`."""
        _require(torch.float8_e4m3fn, weight=weight)
        *lead, rows, columns = weight.shape
        data, scales = weight.view(torch.uint8), scales.float()
        if scales.shape in ((*lead, rows), (*lead, rows, 1)) or scales.numel() == math.prod(lead):
            each = scales.reshape(*lead, -1, 1).expand(*lead, rows, 1)
            return cls(data, _bytes_of(each).flatten(-2), "fp8", columns)
        down, across = block
        if across % _FP8_BLOCK:
            raise MisfitError(f"the blocks are {across} wide, which is no multiple of {_FP8_BLOCK}")
        _require_shape("scales", scales, *lead, -(-rows // down), -(-columns // across))
        scales = scales.index_select(-2, torch.arange(rows, device=data.device) // down)
        groups = torch.arange(0, columns, _FP8_BLOCK, device=data.device) // across
        return cls(
            data, _bytes_of(scales.index_select(-1, groups)).flatten(-2), "fp8_g128", columns
        )


torch.serialization.add_safe_globals([BlockTensor])

GGUF_TYPES = [n.removesuffix("_gguf").upper() for n, each in TRAITS.items() if each.interleaved]


def gguf_format(type_name: str) -> str | None:
    """The format that holds a quantized type of GGUF's."""
    name = type_name.lower()
    names = [each for each in (name, f"{name}_gguf") if each in TRAITS and TRAITS[each].interleaved]
    return names[0] if names else None


def from_codes(
    codes: Tensor, scales: Tensor, format: str, depth: int, order: Tensor | None = None
) -> Quantized:
    if TRAITS[format].is_typed:
        return Int8Tensor(codes, scales)
    if TRAITS[format].for_activations and order is None:
        return MXTensor(codes, scales, format, columns=depth)
    return BlockTensor(codes, scales, format, depth, order)


def unpack_words(words: Tensor, bits: int) -> Tensor:
    """The unsigned fields of int32 words, lowest first, less half their range, as int8."""
    if bits not in (4, 8):
        raise MisfitError(f"the codes have {bits} bits; they must have 4 or 8")
    fields = _bytes_of(words).flatten(-2)
    if bits == 4:
        fields = torch.stack([fields & 15, fields >> 4], -1).flatten(-2)
    return (fields - (1 << bits - 1)).view(torch.int8)


def order_of_groups(g_idx: Tensor, group_size: int) -> Tensor | None:
    """The columns by their groups, unless that is how they lie."""
    groups, order = g_idx.long().sort(stable=True)
    plain = torch.arange(len(g_idx))
    if group_size < 1 or not torch.equal(groups, plain // group_size):
        raise MisfitError(f"g_idx does not give each group in turn {group_size} inputs")
    return None if torch.equal(order, plain) else order.int()


def _bytes_of(x: Tensor) -> Tensor:
    """[...,bytes of an element]"""
    return x.reshape(-1).contiguous().view(torch.uint8).view(*x.shape, x.element_size())


def _require(dtype: torch.dtype, **tensors: Any) -> None:
    for name, x in tensors.items():
        if not isinstance(x, Tensor) or x.dtype != dtype or x.dim() < 2:
            found = f"{x.dtype} {list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
            raise MisfitError(f"{name} is {found}; it must be a matrix of {dtype}")


def _require_shape(name: str, x: Tensor, *shape: int) -> None:
    if x.shape != shape:
        raise MisfitError(f"{name} has shape {list(x.shape)}; it must be {list(shape)}")
