"""The native library's table of formats."""

from typing import Any, NamedTuple

from tileweave.torch._adapter import adapter


class Traits(NamedTuple):
    name: str
    bits: int  # Of a code.
    block: int  # The values that share a record of scales; 0 for a whole row.
    record_bytes: int  # 0 if it is not quantized.
    groups: int  # In a block, each with a scale of its own.
    has_offset: bool
    interleaved: bool  # A block holds its record, as in GGUF.
    has_integer_codes: bool
    is_made: bool  # Floating-point values can be rounded to it.
    for_weights: bool
    for_activations: bool

    @property
    def is_quantized(self) -> bool:
        return self.record_bytes > 0

    @property
    def is_typed(self) -> bool:
        """An Int8Tensor has int8 codes and FP32 scales. All others have bytes."""
        return self.name == "int8"

    @property
    def unit(self) -> int:
        """A row can be cut at the multiples of this."""
        return self.block or 1

    def blocks(self, depth: Any) -> Any:
        return (depth + self.block - 1) // self.block if self.block else 1

    def code_bytes(self, depth: Any) -> Any:
        if self.interleaved:
            return self.blocks(depth) * (self.block * self.bits // 8 + self.record_bytes)
        return (depth * self.bits + 7) // 8

    def scale_count(self, depth: Any) -> Any:
        if self.is_typed:
            return 1
        return 0 if self.interleaved else self.blocks(depth) * self.record_bytes


TRAITS = {row[0]: Traits(*row) for row in adapter.formats()}
WEIGHT_FORMATS = [each.name for each in TRAITS.values() if each.for_weights and each.is_made]
ACTIVATION_FORMATS = [each.name for each in TRAITS.values() if each.for_activations]
