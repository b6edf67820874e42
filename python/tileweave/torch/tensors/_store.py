"""The memory of a rank's shard, which holds it either as ordinary values or packed."""

from typing import NamedTuple

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._arguments import FORMATS
from tileweave.torch._formats import TRAITS
from tileweave.torch._packed import pack_codes, unpack_codes
from tileweave.torch._quantized import Quantized


class Packing(NamedTuple):
    format: str
    shape: tuple[int, ...]  # Of the values.
    transposed: bool  # They are [...,N,K], as a linear layer's.
    frozen: bool  # They have been rounded to `format`, and stay in it.


class Store:
    """All aliases of a shard have one store, and it has one copy. So none can go stale."""

    #: Counts, over all stores, what may give a shard other memory.
    changes = 0

    def __init__(self, held: Tensor, packing: Packing | None = None) -> None:
        self.held = held
        self.packing = packing

    def __setattr__(self, name: str, value: object) -> None:
        Store.changes += 1
        super().__setattr__(name, value)

    @property
    def is_frozen(self) -> bool:
        return self.packing is not None and self.packing.frozen

    def pack(self, transposed: bool) -> None:
        """Packs without loss, unless something else could read or write the values."""
        if self.packing is not None or not self.held.is_cpu or self.held.dtype not in FORMATS:
            return
        storage = self.held.untyped_storage()
        references = torch._C._storage_Use_Count(storage._cdata) - 1  # Without `storage` itself.
        if references == 1 and self.held._use_count() == 1 and self.held.numel() > 0:
            shape = tuple(self.held.shape)
            self._hold(self.held, Packing(FORMATS[self.held.dtype], shape, transposed, False))

    def _hold(self, values: Tensor, packing: Packing) -> None:
        with torch.inference_mode(False), torch.no_grad():
            b = values.mT if packing.transposed else values
            self.held, self.packing = ops._pack_weight.default(b, packing.format), packing

    def codes(self) -> Quantized | None:
        """Those of a quantized shard, in the shape of its values."""
        if (packing := self.packing) is None or not TRAITS[packing.format].is_quantized:
            return None
        depth = packing.shape[-1 if packing.transposed else -2]
        codes = unpack_codes(self.held, packing.format, depth)
        return codes if packing.transposed else codes.t()

    def values(self, dtype: torch.dtype) -> Tensor:
        """The memory itself, unpacked for good. Of a frozen shard, or while tracing, a copy."""
        if (packing := self.packing) is None:
            return self.held
        with torch.inference_mode(False), torch.no_grad():
            depth = packing.shape[-1 if packing.transposed else -2]
            b: Tensor = ops._unpack_weight.default(self.held, depth, dtype)
            values = (b.mT if packing.transposed else b).contiguous()
        if not packing.frozen and type(values) is Tensor:
            self.held, self.packing = values, None
        return values

    def written(self, values: Tensor) -> None:
        """To be called with what `values()` gave, once that has been changed."""
        if self.packing is not None and self.packing.frozen:
            if not are_same(values, self.values(values.dtype)):
                raise RuntimeError(
                    f"a weight in {self.packing.format} would round this change away. Make it, or "
                    "merge the adapter, in an unquantized model that has no weight_format; "
                    "save_pretrained(dequantize=True) makes one"
                )
        elif self.packing is not None:
            self._hold(values, self.packing)
        elif type(values) is Tensor and not values.is_inference():
            torch.autograd.graph.increment_version(values)


def frozen(values: Tensor | Quantized, format: str, transposed: bool) -> Store:
    """Floating-point values are rounded to the format. Codes have it already."""
    packing = Packing(format, tuple(values.shape), transposed, True)
    with torch.inference_mode(False), torch.no_grad():
        if isinstance(values, Quantized):
            return Store(pack_codes(values), packing)
        return Store(ops._pack_weight.default(values.mT if transposed else values, format), packing)


def are_same(x: Tensor, y: Tensor) -> bool:
    return torch.equal(x, y) or (x.shape == y.shape and torch.allclose(x, y, 0, 0, equal_nan=True))
