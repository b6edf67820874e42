import tileweave.lang as tl


# The defaults after `*` are for an NPU, and `cpu` has those for a CPU.
@tl.kernel("m k, k n -> ranks*m n", collective=True, cpu={"bm": 256, "bn": 512})
def my_operator(a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, *, bm: int = 64, bn: int = 128) -> None:
    (m, k), n, rank, ranks = a.shape, b.shape[1], tl.rank(), tl.ranks()
    inbox = tl.symmetric((ranks, m, k), a.dtype)
    arrived = tl.signals(ranks, tl.cdiv(m, bm))

    def multiply(rows: tl.Tensor, source: int, i: int, j: int) -> None:
        """What follows the product runs on sums that are still in the cache."""
        sums = rows[i : i + bm] @ b[:, j : j + bn]
        c[source * m : (source + 1) * m][i : i + bm, j : j + bn] = sums * tl.sigmoid(sums)

    # Send everything before waiting for anything. Each rank starts with another peer.
    tl.phase("send")
    for hop, i in tl.blocks(range(1, ranks), range(0, m, bm), independent=True):
        theirs = inbox.peer((rank + hop) % ranks)
        tl.put(theirs[rank, i : i + bm], a[i : i + bm], arrived[rank, i // bm])

    # This rank's own rows come first, while the others are on their way.
    for hop, i, j in tl.blocks(range(ranks), range(0, m, bm), range(0, n, bn), independent=True):
        source = (rank - hop) % ranks
        if hop == 0:
            tl.phase("own rows")
            multiply(a, source, i, j)
        else:
            tl.phase("wait")
            tl.wait(arrived[source, i // bm])
            tl.phase("others' rows")
            multiply(inbox[source], source, i, j)
