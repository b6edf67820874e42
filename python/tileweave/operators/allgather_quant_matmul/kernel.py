import tileweave.lang as tl
from tileweave.operators import _mx


@tl.kernel(
    "m q, m groups, n r, n groups, n? -> ranks*m n",
    collective=True,
    cpu=_mx.CPU_TILES | {"bn": 512, "lead": 256},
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
    lead: int = 0,
) -> None:
    """A CPU decodes b for each product. So past the `lead` columns, all ranks' rows share one."""
    (m, width), n, rank, ranks = a.shape, b.shape[0], tl.rank(), tl.ranks()
    outbox = tl.symmetric((m, width + a_scales.shape[1]), tl.u8)
    rows = tl.symmetric((ranks * m, outbox.shape[1]), tl.u8)
    arrived, early = tl.signals(ranks, tl.cdiv(m, bm)), min(lead, n) if lead else n

    def of(source: int, x: tl.Tensor) -> tl.Tensor:
        part: tl.Tensor = x[source * m : source * m + m]
        return part

    def multiply(x: tuple[tl.Tensor, tl.Tensor], out: tl.Tensor, i: int, j: int, end: int) -> None:
        total = _mx.product(x, (b[:end], b_scales[:end]), (i, j), (bm, bn, bk))
        out[i : i + bm, :end][:, j : j + bn] = (
            total if bias is None else total + bias[:end][j : j + bn]
        )

    tl.phase("send")
    for i in tl.blocks(range(0, m, bm), independent=True):
        message = outbox[i : i + bm]
        _mx.join((a[i : i + bm], a_scales[i : i + bm]), message)
        for hop in range(1, ranks + (lead > 0)):
            theirs = of(rank, rows.peer((rank + hop) % ranks))[i : i + bm]
            tl.put(theirs, message, arrived[rank, i // bm])

    # This rank's own rows come first, while the others are on their way.
    for hop, i, j in tl.blocks(
        range(ranks), range(0, m, bm), range(0, early, bn), independent=True
    ):
        source = (rank - hop) % ranks
        if hop == 0:
            tl.phase("own rows")
            multiply((a, a_scales), of(source, c), i, j, early)
        else:
            tl.phase("wait")
            tl.wait(arrived[source, i // bm])
            tl.phase("others' rows")
            multiply(_mx.parted(of(source, rows), a), of(source, c), i, j, early)

    if lead:
        tl.phase("all rows")
        for i, j in tl.blocks(range(0, ranks * m, bm), range(early, n, bn)):
            for tile in range(ranks * tl.cdiv(m, bm)):
                tl.wait(arrived[tile % ranks, tile // ranks])
            multiply(_mx.parted(rows, a), c, i, j, n)
