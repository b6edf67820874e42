"""Turns a sharded state into the whole one, and writes it."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from tileweave.torch._arguments import DTYPES
from tileweave.torch._groups import Place
from tileweave.torch.checkpoints._own import encode_state
from tileweave.torch.parallel._lockstep import on_all_ranks, replicas_of, require_same_replicas
from tileweave.torch.parallel._modules import ShardedModule
from tileweave.torch.tensors._frozen import as_stored, gather_codes, values_of
from tileweave.torch.tensors._sharded import ShardedTensor

_WEIGHTS = re.compile(
    r"model(\.[^.]+?)??(-\d{5}-of-\d{5})?\.safetensors(?:\.index(\.[^.]+)?\.json)?"
)


def full_state_dict(model: nn.Module | torch.optim.Optimizer) -> dict[str, Any]:
    """The state dict of a model or an optimizer, with whole tensors, on every rank. Collective."""
    if isinstance(model, nn.Module):
        check_replicas(model, "full_state_dict")
    whole: dict[str, Any] = gathered(model.state_dict())
    return whole


def check_replicas(model: nn.Module, what: str) -> None:
    places = (p._form.shard.place for p in model.parameters() if isinstance(p, ShardedTensor))
    if (place := next(places, None)) is not None:
        require_same_replicas(place, what, replicas_of(model))


def is_spread(value: Any) -> bool:
    """FSDP2's parameters are DTensors."""
    tensors = sys.modules.get("torch.distributed.tensor")
    return isinstance(value, (ShardedTensor, tensors.DTensor) if tensors else ShardedTensor)


def gathered(
    state: Any, keeps: bool = True, only: Iterable[Any] | None = None, as_codes: bool = False
) -> Any:
    """`state` with whole tensors, or `only` those. A rank that `keeps` none just takes part."""
    wanted = {_identity(x) for x in (tree_leaves(state) if only is None else only) if is_spread(x)}
    wholes: dict[Any, Any] = {}

    def whole(x: Any) -> Any:
        if not is_spread(x) or (key := _identity(x)) not in wanted:
            return x
        if key not in wholes:
            codes = gather_codes(x)
            if as_codes and isinstance(x, ShardedTensor) and x._shard and x.format in DTYPES:
                x = x._alias(x._form._replace(dtype=DTYPES[x.format]))
            values = x.detach().full_tensor() if codes is None else codes
            if keeps and codes is not None and not as_codes:
                values = values_of(codes, x.dtype)
            wholes[key] = values if keeps else None
        return wholes[key]

    result = tree_map(whole, state)
    if hasattr(state, "_metadata"):
        result._metadata = state._metadata
    return result


def _identity(x: Any) -> Any:
    """Tied parameters stay tied."""
    if isinstance(x, ShardedTensor):
        return x._store, x._form
    return x.to_local().untyped_storage()._cdata, x.to_local().storage_offset(), x.shape


def save_whole(
    model: nn.Module,
    place: Place,
    folder: Any,
    options: dict[str, Any],
    save: Callable[..., Any],
    select: Callable[[dict[str, Any]], Iterable[Any]] = dict.values,
    as_codes: bool = False,
) -> None:
    """Has the group's first rank call a `save_pretrained`, which stores what `select` gives.

    It is collective, unless the `options` have a whole state. Quantized weights that it gathers
    are passed on `as_codes`, or else as their values.
    """
    state = options.pop("state_dict", None)
    if is_own := state is None:
        check_replicas(model, "save_pretrained")
        state = model.state_dict()
    writes = options.pop("is_main_process", True) and place.rank == 0
    spread = [x for x in select(state) if is_spread(x)]
    whole = gathered(state, writes, spread, as_codes)

    def write() -> None:
        if writes:
            _replace(Path(folder), lambda into: save(str(into), state_dict=whole, **options))

    if is_own or spread:
        on_all_ranks(place, "save_pretrained", write)
    else:
        write()


def save_as_stored(model: Any, save: Callable[..., Any], folder: str, **options: Any) -> None:
    """Calls `save` with each frozen weight in its format, unless the state has other values."""
    state, once = dict(options.pop("state_dict")), dict(model.named_parameters())
    formats = {name: w.format for name, w in once.items() if getattr(w, "format", None)}
    for name, weight in model.named_parameters(remove_duplicate=False):
        if name in formats and isinstance(state.get(name), torch.Tensor):
            state[name] = as_stored(state[name], weight.format)
        elif name not in once and getattr(weight, "format", None):
            state.pop(name, None)  # It is tied.
    layers = [(name, m) for name, m in model.named_modules() if isinstance(m, ShardedModule)]
    inputs = {name: m._rounding._asdict() for name, m in layers if m._rounding.format}
    tensors, description = encode_state(state, formats, inputs)
    if description is None:
        save(folder, state_dict=state, **options)
        return
    with mock.patch.object(model.config, "quantization_config", description, create=True):
        # Transformers cannot convert codes back to the names and shapes of an older layout.
        save(folder, state_dict=tensors, **options | {"save_original_format": False})


def _replace(folder: Path, write: Callable[[Path], Any]) -> None:
    """The old files stay until all the new ones are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as temporary:
        write(Path(temporary))
        new = sorted(p.relative_to(temporary) for p in Path(temporary).rglob("*") if p.is_file())
        for name in new:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (temporary / name).replace(folder / name)
    # Transformers would take an old single file before a new index.
    variants = {_variant(name) for name in new} - {None}
    for old in folder.iterdir():
        if Path(old.name) not in new and _variant(old) in variants:
            old.unlink(missing_ok=True)


def _variant(path: Path) -> str | None:
    match = _WEIGHTS.fullmatch(path.name)
    return match and (match[1] or match[3] or "")
