"""The types of elements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    name: str
    bytes: int
    # Its names in NumPy (with ml_dtypes) and PyTorch, in the tile dialect, and in C.
    _python: str
    _ir: str
    _c: str

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """Also to the same type of NumPy or PyTorch."""
        return self is _find(other)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_integer(self) -> bool:
        return self.name[0] in "iu"

    @property
    def _wide(self) -> DType:
        """The type that it is computed in."""
        return self if self is boolean else i32 if self.is_integer else f32

    @property
    def _stored(self) -> DType:
        return u8 if self is boolean else self

    @property
    def _memory(self) -> str:
        return f"!tile.memory<{self._stored._ir}>"


f32 = DType("f32", 4, "float32", "f32", "float")
f16 = DType("f16", 2, "float16", "f16", "uint16_t")
bf16 = DType("bf16", 2, "bfloat16", "bf16", "uint16_t")
e4m3 = DType("e4m3", 1, "float8_e4m3fn", "f8E4M3FN", "uint8_t")
e5m2 = DType("e5m2", 1, "float8_e5m2", "f8E5M2", "uint8_t")
# Neither NumPy nor PyTorch has it, so it is held as i8, and reached by view().
hif8 = DType("hif8", 1, "int8", "!tile.hif8", "uint8_t")
e2m1x2 = DType("e2m1x2", 1, "float4_e2m1fn_x2", "!tile.e2m1x2", "uint8_t")
e8m0 = DType("e8m0", 1, "float8_e8m0fnu", "!tile.e8m0", "uint8_t")
i8 = DType("i8", 1, "int8", "i8", "int8_t")
u8 = DType("u8", 1, "uint8", "ui8", "uint8_t")
i16 = DType("i16", 2, "int16", "i16", "int16_t")
i32 = DType("i32", 4, "int32", "i32", "int32_t")
i64 = DType("i64", 8, "int64", "i64", "int64_t")
boolean = DType("bool", 1, "bool", "i1", "uint8_t")
#: Of a PackedWeight. Its format is read when the kernel runs.
packed = DType("packed", 1, "", "!tile.packed", "void")

BY_NAME = {
    each.name: each
    for each in (f32, f16, bf16, e4m3, e5m2, hif8, e2m1x2, e8m0, i8, u8, i16, i32, i64, boolean)
}
_BY_ANY_NAME = BY_NAME | {each._python: each for each in BY_NAME.values() if each is not hif8}


def _name_of(given: Any) -> str:
    return str(np.dtype(given) if isinstance(given, type) else given).removeprefix("torch.")


def _find(given: Any) -> DType | None:
    return given if isinstance(given, DType) else _BY_ANY_NAME.get(_name_of(given))


def as_dtype(given: Any, what: str = "the type") -> DType:
    """Takes those of NumPy and PyTorch too."""
    found = _find(given)
    if found is None:
        raise TypeError(f"{what} is {_name_of(given)}, but must be one of {', '.join(BY_NAME)}")
    return found
