import tileweave.lang as tl


@tl.kernel(
    "ranks*capacity h, experts, ranks*capacity 2, t top_k -> t h, t top_k: i32!",
    collective=True,
    cpu={"size": 8192},
)
def moe_combine(
    rows: tl.Tensor,
    counts: tl.Tensor,
    origins: tl.Tensor,
    weights: tl.Tensor,
    y: tl.Tensor,
    places: tl.Tensor,
    *,
    size: int = 2048,
) -> None:
    (tokens, top_k), rank, ranks = weights.shape, tl.rank(), tl.ranks()
    room, h = rows.shape
    capacity = room // ranks
    inbox = tl.symmetric((room, h), rows.dtype)
    # A list has its length, and then for each row its choice and its place: in the inbox, or after
    # that among this rank's own rows.
    lists = tl.symmetric((ranks, 1 + 2 * capacity), tl.i32)
    drafts = tl.symmetric(lists.shape, tl.i32)
    arrived, placed = tl.signals(ranks), tl.signals(1)

    total = 0
    for e in range(counts.shape[0]):
        assert 0 <= counts[e] <= room - total, "one of counts is negative, or they exceed the rows"
        total += counts[e]

    tl.phase("send")
    for hop in tl.blocks(range(ranks), independent=True):
        target, sent = (rank + 1 + hop) % ranks, 0
        draft = drafts[target]
        for row in range(total):
            assert 0 <= origins[row, 0] < ranks, "one of origins names no rank"
            if origins[row, 0] == target:
                assert sent < capacity, "origins has more rows for one rank than the capacity"
                at = room + row if target == rank else rank * capacity + sent
                draft[1 + 2 * sent], draft[2 + 2 * sent], sent = origins[row, 1], at, sent + 1
                if target != rank:
                    inbox.peer(target)[at] = rows[row]
        draft[0] = sent
        lists.peer(target)[rank, : 1 + 2 * sent] = draft[: 1 + 2 * sent]
        tl.notify(arrived.peer(target)[rank])

    tl.phase("wait and sort")
    for _first in tl.blocks(range(1)):
        for slot in range(tokens * top_k):
            places[slot // top_k, slot % top_k] = -1
        for source in range(ranks):
            tl.wait(arrived[source])
            for entry in range(lists[source, 0]):
                slot = lists[source, 1 + 2 * entry]
                assert 0 <= slot < tokens * top_k, "one of origins names no choice of its rank"
                assert places[slot // top_k, slot % top_k] < 0, "origins names a choice twice"
                places[slot // top_k, slot % top_k] = lists[source, 2 + 2 * entry]
        tl.notify(placed[0])

    tl.phase("sum")
    for token, j in tl.blocks(range(tokens), range(0, h, size)):
        tl.wait(placed[0])
        sums = tl.zeros(y[token, j : j + size].shape)
        for k in range(top_k):
            at = places[token, k]
            if at >= room:
                sums += rows[at - room, j : j + size] * weights[token, k]
            elif at >= 0:
                sums += inbox[at, j : j + size] * weights[token, k]
        y[token, j : j + size] = sums
