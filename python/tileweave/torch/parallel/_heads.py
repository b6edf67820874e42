"""Divides attention heads among ranks, whatever their numbers."""

from dataclasses import dataclass

from tileweave.torch._groups import shard_of


@dataclass(frozen=True)
class Heads:
    """One rank's heads. Each of its key-value heads serves equally many of its query heads."""

    query: range
    key_value: range
    even: bool  # All ranks have equally many query heads.
    # With more ranks than heads, the last ranks repeat head 0 and add nothing to the output.
    spare: bool = False


def divide_heads(query: int, key_value: int, ranks: int, rank: int) -> Heads:
    per_group = query // key_value
    if ranks <= key_value:
        own = shard_of(key_value, ranks, rank)
        return Heads(
            range(own.start * per_group, own.stop * per_group), own, key_value % ranks == 0
        )
    # Several ranks share a key-value head, and divide its query heads.
    even = ranks >= query or (ranks % key_value == 0 and query % ranks == 0)
    for head in range(key_value):
        sharers = shard_of(min(ranks, query), key_value, head)
        if rank in sharers:
            own = shard_of(per_group, len(sharers), rank - sharers.start)
            first = head * per_group
            return Heads(range(first + own.start, first + own.stop), range(head, head + 1), even)
    return Heads(range(1), range(1), even, spare=True)
