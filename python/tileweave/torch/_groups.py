"""The arguments that tell an operator its group and its place among other calls."""

from typing import Any

import torch
import torch.distributed as dist

# One for all groups, since calls in different groups can wait for each other too.
with torch.inference_mode(False):
    _ORDER = torch.zeros(1, device="cpu", dtype=torch.float32)


def order() -> torch.Tensor | None:
    """Compiled calls claim to write this tensor, and so are never dropped, merged or reordered."""
    return _ORDER if torch.compiler.is_dynamo_compiling() else None


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    found: Any = dist.group.WORLD if group is None else group
    if isinstance(found, dist.ProcessGroup):
        return found
    if found is None:
        raise RuntimeError('there is no process group; call dist.init_process_group("tileweave")')
    if found == dist.GroupMember.NON_GROUP_MEMBER:
        raise RuntimeError("this rank is not a member of `group`")
    raise RuntimeError(f"group is a {type(found).__name__}; it must be a ProcessGroup or None")


def shard_of(total: int, ranks: int, rank: int) -> range:
    """The indices that torch.tensor_split gives to `rank`."""
    base, extra = divmod(total, ranks)
    start = rank * base + min(rank, extra)
    return range(start, start + base + (rank < extra))
