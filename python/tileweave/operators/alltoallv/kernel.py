import tileweave.lang as tl


@tl.kernel("t h, ranks -> ranks*capacity h, ranks: i32", collective=True)
def alltoallv(
    x: tl.Tensor, counts: tl.Tensor, out: tl.Tensor, received: tl.Tensor, capacity: int
) -> None:
    rank, ranks = tl.rank(), tl.ranks()
    inbox = tl.symmetric((ranks, capacity, x.shape[1]), x.dtype)
    lengths = tl.symmetric((ranks, 16), tl.i32)
    arrived = tl.signals(ranks)

    for hop in tl.blocks(range(ranks), independent=True):
        target = (rank + hop) % ranks
        first, count = 0, counts[target]
        for earlier in range(target):
            first += counts[earlier]
        assert 0 <= count <= capacity, "a count is negative, or exceeds the capacity"
        assert first + count <= x.shape[0], "the counts add up to more rows than x has"
        tl.put(lengths.peer(target)[rank, :1], count, arrived[rank])
        tl.put(inbox.peer(target)[rank, :count], x[first : first + count], arrived[rank])

    for source in tl.blocks(range(ranks), independent=True):
        first = 0
        for earlier in range(source):
            tl.wait(arrived[earlier])
            first += lengths[earlier, 0]
        tl.wait(arrived[source], 2)
        count = lengths[source, 0]
        out[first : first + count] = inbox[source, :count]
        received[source : source + 1] = count
