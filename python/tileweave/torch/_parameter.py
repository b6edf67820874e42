"""A parameter whose values are held packed while it is only used for inference.

A packed copy beside the parameter would double the memory, and could go stale, since nothing
reports a write through `.data` or an alias. So there is only ever one copy. Packing needs proof
that nothing else refers to the values, and whatever touches the parameter afterwards unpacks it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch._guards import CompileContext
from torch.utils._pytree import tree_leaves

from tileweave.torch._adapter import ops
from tileweave.torch._arguments import FORMATS

_PROPERTIES = ["shape", "dtype", "device", "ndim", "layout", "requires_grad", "grad", "is_leaf"]
_PROPERTIES += ["is_cpu", "is_cuda", "is_meta", "is_sparse", "grad_fn", "nbytes", "itemsize"]
_METHODS = ["size", "dim", "numel", "nelement", "element_size", "is_floating_point", "is_complex"]
_METHODS += ["requires_grad_", "is_inference", "__len__"]
# What can be answered without the values.
_METADATA = {getattr(Tensor, name).__get__ for name in _PROPERTIES}
_METADATA |= {getattr(Tensor, name).__set__ for name in ("requires_grad", "grad")}
_METADATA |= {getattr(Tensor, name) for name in _METHODS}


class PackedParameter(nn.Parameter):
    """The class of an [N,K] or [E,N,K] nn.Parameter for as long as it is packed."""

    packed: Tensor

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Dynamo inspects a parameter's storage and strides, but not its values.
        inspected = not torch.compiler.is_dynamo_compiling() and CompileContext.try_get()
        if func in _METADATA or inspected:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        for leaf in tree_leaves((args, kwargs)):
            unpack(leaf)
        return func(*args, **(kwargs or {}))

    def __deepcopy__(self, memo: Any) -> Any:
        unpack(self)
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        unpack(self)
        return self.__reduce_ex__(protocol)


def _is_sole_owner(weight: nn.Parameter) -> bool:
    storage = weight.untyped_storage()
    references = torch._C._storage_Use_Count(storage._cdata) - 1  # Without `storage` itself.
    foreign = storage.is_shared() or not storage.resizable()
    return references == 1 and weight._use_count() == 1 and not foreign


def try_pack(weight: Any) -> None:
    """Packs an ordinary parameter, unless something else could read or write its memory."""
    ordinary = type(weight) is nn.Parameter and weight.is_cpu and weight.dtype in FORMATS
    if not ordinary or weight.numel() == 0 or not _is_sole_owner(weight):
        return
    with torch.inference_mode(weight.is_inference()):
        weight.packed = ops._pack_weight.default(weight.detach().mT, FORMATS[weight.dtype])
        weight.data = weight.new_full((), torch.nan).expand(weight.shape)
    weight.__class__ = PackedParameter


def unpack(weight: Any) -> None:
    """Makes a packed parameter ordinary again. Leaves anything else alone."""
    if type(weight) is PackedParameter:
        _restore(weight)


@_disable_dynamo
def _restore(weight: Any) -> None:
    with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(weight.is_inference()):
        values = ops._unpack_weight.default(weight.packed, weight.shape[-1], weight.dtype)
        weight.data = values.mT.contiguous()
    del weight.packed
    weight.__class__ = nn.Parameter
