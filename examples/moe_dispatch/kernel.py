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
    """Sends each token to its experts. Rank r holds `experts` of them, from r * experts on.

    `rows` has the received tokens by local expert, then by source rank, token and k. `counts` has
    their number for each local expert, and `origins` each row's source rank and token * top_k + k.
    `rows` and `origins` are undefined from row sum(counts) on.

    An id of -1 is dropped. Any other id out of range, or more than `capacity` rows from one rank
    to one rank (itself too), raises on all ranks and ends the job. A copy of the outputs must fit
    the heap, which by default has 32 MiB free: raise TILEWEAVE_HEAP for more.
    """
    rank, ranks = tl.rank(), tl.ranks()
    tokens, top_k = expert_ids.shape
    # Each source has a part of these, sorted by expert. `starts` has each expert's first row in it.
    inbox = tl.symmetric((ranks, capacity, x.shape[1]), x.dtype)
    labels = tl.symmetric((ranks, capacity, 2), tl.i32)
    starts = tl.symmetric((ranks, experts + 1), tl.i32)
    cursors = tl.symmetric((ranks, experts + 1), tl.i32)  # Only this rank uses its copy.
    arrived = tl.signals(ranks)

    # A counting sort for each target, which places the rows straight in its inbox.
    for hop in tl.blocks(range(ranks), independent=True):
        target = (rank + 1 + hop) % ranks
        cursor = cursors[target]
        for e in range(experts):
            cursor[e] = 0
        for token in range(tokens):
            for k in range(top_k):
                expert = expert_ids[token, k]
                assert -1 <= expert < ranks * experts, "an expert id is out of range"
                e = expert - target * experts
                if 0 <= e < experts:
                    cursor[e] += 1
        total = 0
        for e in range(experts):
            count = cursor[e]
            cursor[e] = total
            total += count
        cursor[experts] = total
        assert total <= capacity, "the rows for one rank exceed the capacity"
        starts.peer(target)[rank] = cursor
        for token in range(tokens):
            for k in range(top_k):
                e = expert_ids[token, k] - target * experts
                if 0 <= e < experts:
                    row = cursor[e]
                    cursor[e] = row + 1
                    inbox.peer(target)[rank, row] = x[token]
                    labels.peer(target)[rank, row, 0] = rank
                    labels.peer(target)[rank, row, 1] = token * top_k + k
        tl.notify(arrived.peer(target)[rank])

    for e in tl.blocks(range(experts), independent=True):
        first = 0
        for source in range(ranks):
            tl.wait(arrived[source])
            first += starts[source, e]
        row = first
        for source in range(ranks):
            begin, end = starts[source, e], starts[source, e + 1]
            rows[row : row + end - begin] = inbox[source, begin:end]
            origins[row : row + end - begin] = labels[source, begin:end]
            row += end - begin
        counts[e] = row - first
