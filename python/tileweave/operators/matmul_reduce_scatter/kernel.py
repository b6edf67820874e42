import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


@tl.kernel("m k, k n -> (m+ranks-1-rank)//ranks n", collective=True, cpu=CPU_TILES)
def matmul_reduce_scatter(
    a: tl.Tensor,
    b: tl.Tensor,
    c: tl.Tensor,
    *,
    bm: int = 128,
    bn: int = 128,
    rows: int = 32,
) -> None:
    m, n = a.shape[0], b.shape[1]
    rank, ranks = tl.rank(), tl.ranks()
    tl.agree(m, n)
    most = tl.cdiv(m, ranks)
    # A tile has a slot of its own, so that it travels as one message.
    inbox = tl.symmetric((ranks, tl.cdiv(n, bn), most, bn), tl.f32)
    arrived = tl.signals(tl.cdiv(n, bn), tl.cdiv(most, bm))

    # This rank's own rows come last, while the others are on their way.
    for hop, i, j in tl.blocks(range(ranks), range(0, most, bm), range(0, n, bn), independent=True):
        owner = (rank + 1 + hop) % ranks
        first = owner * (m // ranks) + min(owner, m % ranks)
        theirs = a[first : first + (m + ranks - 1 - owner) // ranks]
        part = product(theirs[i : i + bm], b[:, j : j + bn])
        slot = inbox.peer(owner)[rank, j // bn, i : i + part.shape[0], : part.shape[1]]
        tl.put(slot, part, arrived[j // bn, i // bm])

    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, n, bn)):
        tl.wait(arrived[j // bn, i // bm], ranks)
        out = c[i : i + bm, j : j + bn]
        for r in range(0, out.shape[0], rows):
            height, width = out[r : r + rows].shape
            total = tl.zeros((height, width))
            for source in range(ranks):
                total += inbox[source, j // bn, i + r : i + r + height, :width]
            out[r : r + rows] = total
