import tileweave.lang as tl
from tileweave.operators import _mx


@tl.kernel(
    "m q, m groups, n r, n groups, n? -> ranks*m n",
    collective=True,
    cpu=_mx.CPU_TILES | {"bn": 512},
)
def allgather_quant_matmul(
    a: tl.Tensor,
    a_scales: tl.Tensor,
    b: tl.Tensor,
    b_scales: tl.Tensor,
    bias: tl.Tensor | None,
    c: tl.Tensor,
    *,
    bm: int = 64,
    bn: int = 64,
    bk: int = 128,
) -> None:
    (m, width), n, rank, ranks = a.shape, b.shape[0], tl.rank(), tl.ranks()
    outbox = tl.symmetric((m, width + a_scales.shape[1]), tl.u8)
    inbox = tl.symmetric((ranks, *outbox.shape), tl.u8)
    arrived = tl.signals(ranks, tl.cdiv(m, bm))

    def multiply(rows: tuple[tl.Tensor, tl.Tensor], source: int, i: int, j: int) -> None:
        total = _mx.product(rows, (b, b_scales), (i, j), (bm, bn, bk))
        out = c[source * m : source * m + m][i : i + bm, j : j + bn]
        out[...] = total if bias is None else total + bias[j : j + bn]

    tl.phase("send")
    for i in tl.blocks(range(0, m, bm), independent=True):
        _mx.join((a[i : i + bm], a_scales[i : i + bm]), outbox[i : i + bm])
        for hop in range(1, ranks):
            theirs = inbox.peer((rank + hop) % ranks)[rank, i : i + bm]
            tl.put(theirs, outbox[i : i + bm], arrived[rank, i // bm])

    # This rank's own rows come first, while the others are on their way.
    for hop, i, j in tl.blocks(range(ranks), range(0, m, bm), range(0, n, bn), independent=True):
        source = (rank - hop) % ranks
        if hop == 0:
            tl.phase("own rows")
            multiply((a, a_scales), source, i, j)
        else:
            tl.phase("wait")
            tl.wait(arrived[source, i // bm])
            tl.phase("others' rows")
            multiply(_mx.parted(inbox[source], a), source, i, j)
