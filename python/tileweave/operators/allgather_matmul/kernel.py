import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


@tl.kernel("m k, k n -> ranks*m n", collective=True, cpu=CPU_TILES)
def allgather_matmul(
    a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, *, bm: int = 128, bn: int = 128
) -> None:
    (m, k), n = a.shape, b.shape[1]
    rank, ranks = tl.rank(), tl.ranks()
    inbox = tl.symmetric((ranks, m, k), a.dtype)
    arrived = tl.signals(ranks, tl.cdiv(m, bm))

    for hop, i in tl.blocks(range(1, ranks), range(0, m, bm), independent=True):
        theirs = inbox.peer((rank + hop) % ranks)
        tl.put(theirs[rank, i : i + bm], a[i : i + bm], arrived[rank, i // bm])

    # This rank's own rows come first, while the others are on their way.
    for hop, i, j in tl.blocks(range(ranks), range(0, m, bm), range(0, n, bn), independent=True):
        source = (rank - hop) % ranks
        out = c[source * m : (source + 1) * m][i : i + bm, j : j + bn]
        if hop == 0:
            out[...] = product(a[i : i + bm], b[:, j : j + bn])
        else:
            tl.wait(arrived[source, i // bm])
            out[...] = product(inbox[source, i : i + bm], b[:, j : j + bn])
