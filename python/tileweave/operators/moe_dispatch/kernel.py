import tileweave.lang as tl


@tl.kernel(
    "t h, t top_k: i32 -> ranks*capacity h, experts: i32, ranks*capacity 2: i32", collective=True
)
def moe_dispatch(
    x: tl.Tensor,
    expert_ids: tl.Tensor,
    rows: tl.Tensor,
    counts: tl.Tensor,
    origins: tl.Tensor,
    experts: int,
    capacity: int,
) -> None:
    (tokens, top_k), rank, ranks = expert_ids.shape, tl.rank(), tl.ranks()
    # A token travels to a rank once, however many of its experts are there.
    inbox = tl.symmetric((ranks, capacity, x.shape[1]), x.dtype)
    # A list has where each expert's rows begin, then each row's choice and its token's place.
    lists = tl.symmetric((ranks, experts + 1 + 2 * capacity), tl.i32)
    drafts, cursors = tl.symmetric(lists.shape, tl.i32), tl.symmetric((ranks, experts + 1), tl.i32)
    arrived = tl.signals(ranks)

    tl.phase("sort and send")
    for hop in tl.blocks(range(ranks), independent=True):
        target = (rank + 1 + hop) % ranks
        draft, cursor, total, sent = drafts[target], cursors[target], 0, 0
        for e in range(experts + 1):
            cursor[e] = 0
        for slot in range(tokens * top_k):
            expert = expert_ids[slot // top_k, slot % top_k]
            assert -1 <= expert < ranks * experts, "one of expert_ids is out of range"
            if 0 <= expert - target * experts < experts:
                cursor[expert - target * experts] += 1
        for e in range(experts + 1):
            count = cursor[e]
            cursor[e], draft[e], total = total, total, total + count
        assert total <= capacity, "the rows for one rank exceed the capacity"
        for token in range(tokens):
            goes = 0
            for k in range(top_k):
                e = expert_ids[token, k] - target * experts
                if 0 <= e < experts:
                    at, cursor[e], goes = experts + 1 + 2 * cursor[e], cursor[e] + 1, 1
                    draft[at], draft[at + 1] = token * top_k + k, token if target == rank else sent
            if goes and target != rank:
                inbox.peer(target)[rank, sent] = x[token]
                sent += 1
        used = experts + 1 + 2 * total
        lists.peer(target)[rank, :used] = draft[:used]
        tl.notify(arrived.peer(target)[rank])

    tl.phase("wait and gather")
    for e in tl.blocks(range(experts), independent=True):
        first = 0
        for source in range(ranks):
            tl.wait(arrived[source])
            first += lists[source, e]
        row = first
        for source in range(ranks):
            for entry in range(lists[source, e], lists[source, e + 1]):
                at = experts + 1 + 2 * entry
                origins[row, 0], origins[row, 1] = source, lists[source, at]
                if source == rank:
                    rows[row] = x[lists[source, at + 1]]
                else:
                    rows[row] = inbox[source, lists[source, at + 1]]
                row += 1
        counts[e] = row - first
