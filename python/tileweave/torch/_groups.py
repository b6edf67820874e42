"""Process groups, and how things are divided among their ranks."""

import functools
import os
import uuid
from typing import Any, NamedTuple

import torch.distributed as dist
from torch._C._distributed_c10d import _resolve_process_group

from tileweave.torch._adapter import adapter

_ALONE = "tileweave.alone"
_ALONE_HEAP = 16 << 20


class Place(NamedTuple):
    """A rank of a group. It has the name, since a group can be neither copied nor pickled."""

    group: str
    rank: int
    size: int


def place_in(group: dist.ProcessGroup | None) -> Place:
    group = resolve(group)
    return Place(group.group_name, group.rank(), group.size())


def place_in_or_alone(group: dist.ProcessGroup | None) -> Place:
    """A process that has no process group works by itself."""
    if group is not None or dist.is_initialized():
        return place_in(group)
    _open_alone(os.getpid())
    return Place(_ALONE, 0, 1)


@functools.cache
def _open_alone(_process: int) -> None:
    adapter.open_standalone(_ALONE, 0, 1, _ALONE_HEAP, f"local://{uuid.uuid4().hex}")


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    found: Any = dist.group.WORLD if group is None else group
    if isinstance(found, dist.ProcessGroup):
        return found
    if found is None:
        raise RuntimeError('there is no process group; call dist.init_process_group("tileweave")')
    if found == dist.GroupMember.NON_GROUP_MEMBER:
        raise RuntimeError("this rank is not a member of `group`")
    raise RuntimeError(f"group is a {type(found).__name__}; it must be a ProcessGroup or None")


def group_named(name: Any) -> dist.ProcessGroup:
    return _resolve_process_group(name)


@functools.cache
def noted(group_name: str, note: str) -> str:
    """A name of the same group, with which a call disagrees unless all ranks add the same note."""
    name = group_name.partition(" # ")[0]
    return f"{name} # {note}" if note else name


def is_noted(group_name: str) -> bool:
    return " # " in group_name


def shard_of(total: int, ranks: int, rank: int, unit: int = 1) -> range:
    """The indices that torch.tensor_split gives to `rank`, if it keeps runs of `unit` together."""
    base, extra = divmod(-(-total // unit), ranks)
    start = rank * base + min(rank, extra)
    return range(min(start * unit, total), min((start + base + (rank < extra)) * unit, total))
