"""Turns a sharded state into the whole one, and writes it."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from tileweave.torch._groups import Place
from tileweave.torch.parallel._lockstep import on_all_ranks, replicas_of, require_same_replicas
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


def gathered(state: Any, keeps: bool = True, only: Iterable[Any] | None = None) -> Any:
    """`state` with whole tensors, or `only` those. A rank that `keeps` none just takes part."""
    wanted = {_identity(x) for x in (tree_leaves(state) if only is None else only) if is_spread(x)}
    wholes: dict[Any, Any] = {}

    def whole(x: Any) -> Any:
        if not is_spread(x) or (key := _identity(x)) not in wanted:
            return x
        if key not in wholes:
            values = x.detach().full_tensor()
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
) -> None:
    """Has the group's first rank call a `save_pretrained`, which stores what `select` gives.

    It is collective, unless the `options` have a whole state.
    """
    state = options.pop("state_dict", None)
    if is_own := state is None:
        check_replicas(model, "save_pretrained")
        state = model.state_dict()
    writes = options.pop("is_main_process", True) and place.rank == 0
    spread = [x for x in select(state) if is_spread(x)]
    whole = gathered(state, writes, spread)

    def write() -> None:
        if writes:
            _replace(Path(folder), lambda into: save(str(into), state_dict=whole, **options))

    if is_own or spread:
        on_all_ranks(place, "save_pretrained", write)
    else:
        write()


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
