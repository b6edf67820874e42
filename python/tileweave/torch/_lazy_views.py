"""Lets conjugated, negated and zero tensors reach the backend as they are.

torch.distributed's operators do not declare what they write. So PyTorch would replace such a tensor
by a plain copy, and the result would be written to that copy and lost.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import DispatchKey
from torch.utils._pytree import tree_map_only

_LIBRARY = torch.library.Library("c10d", "IMPL")
_IS_LAZY = {
    DispatchKey.Conjugate: Tensor.is_conj,
    DispatchKey.Negative: Tensor.is_neg,
    DispatchKey.ZeroTensor: Tensor._is_zerotensor,
}


def _is_ours(group: Any) -> bool:
    try:
        backend = dist.ProcessGroup.unbox(group)._get_backend(torch.device("cpu"))
    except RuntimeError:
        return False
    return bool(backend.name() == "tileweave")


def _kernel(op: Any, index: int, key: DispatchKey, keys: Any, *given: Any, **named: Any) -> Any:
    if not _is_ours(given[index]):  # Other backends expect PyTorch's copies.
        given = tree_map_only(Tensor, lambda x: x.clone() if _IS_LAZY[key](x) else x, given)
    return op.redispatch(keys.remove(key), *given, **named)


def _register(name: str) -> None:
    op = getattr(torch.ops.c10d, name).default
    arguments = [argument.name for argument in op._schema.arguments]
    if "process_group" not in arguments or op._schema.is_mutable:
        return
    for key in _IS_LAZY:
        if not op.has_kernel_for_dispatch_key(key):
            kernel = functools.partial(_kernel, op, arguments.index("process_group"), key)
            _LIBRARY.impl(name, kernel, key.name, with_keyset=True)


for _name in torch._C._dispatch_get_all_op_names():
    if _name.startswith("c10d::") and _name.endswith("_"):  # Those that write.
        _register(_name.removeprefix("c10d::"))
