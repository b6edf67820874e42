import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


@tl.kernel("m k, k n -> m n", collective=True, cpu=CPU_TILES)
def matmul_allreduce(
    a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, *, bm: int = 128, bn: int = 128, rows: int = 32
) -> None:
    """Rank r sums the strips of columns r, r + ranks and so on, and sends the sums to all."""
    (m, n), rank, ranks = c.shape, tl.rank(), tl.ranks()
    tl.agree(m, n)
    strips, bands = tl.cdiv(n, bn), tl.cdiv(m, bm)
    rounds = tl.cdiv(strips, ranks)
    # A tile has a slot of its own, so that it travels as one message.
    inbox, sums = (
        tl.symmetric((ranks, rounds, m, bn), tl.f32),
        tl.symmetric((strips, m, bn), c.dtype),
    )
    arrived, summed = tl.signals(rounds, bands), tl.signals(strips, bands)

    # This rank's own strips come last, while the others are on their way.
    tl.phase("multiply")
    for hop, turn, i in tl.blocks(range(ranks), range(rounds), range(0, m, bm), independent=True):
        owner = (rank + 1 + hop) % ranks
        j = (turn * ranks + owner) * bn
        if j < n:
            part = product(a[i : i + bm], b[:, j : j + bn])
            slot = inbox.peer(owner)[rank, turn, i : i + bm, : part.shape[1]]
            tl.put(slot, part, arrived[turn, i // bm])

    tl.phase("sum")
    for strip, i in tl.blocks(range(rank, strips, ranks), range(0, m, bm), independent=True):
        tl.wait(arrived[strip // ranks, i // bm], ranks)
        out = c[i : i + bm, strip * bn : strip * bn + bn]
        for r in range(0, out.shape[0], rows):
            height, width = out[r : r + rows].shape
            total = tl.zeros((height, width))
            for source in range(ranks):
                total += inbox[source, strip // ranks, i + r : i + r + height, :width]
            for hop in range(1, ranks + 1):
                sums.peer((rank + hop) % ranks)[strip, i + r : i + r + height, :width] = total
        for hop in range(1, ranks + 1):
            tl.notify(summed.peer((rank + hop) % ranks)[strip, i // bm])

    tl.phase("collect")
    for j, i in tl.blocks(range(0, n, bn), range(0, m, bm)):
        tl.wait(summed[j // bn, i // bm])
        out = c[i : i + bm, j : j + bn]
        for r in range(0, out.shape[0], rows):
            out[r : r + rows] = sums[j // bn, i : i + bm, : out.shape[1]][r : r + rows]
