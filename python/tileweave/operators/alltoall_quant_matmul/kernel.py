import tileweave.lang as tl
from tileweave.operators import _mx


@tl.kernel(
    "ranks*m q, ranks*m groups, n ranks*r, n ranks*groups, n? -> m n",
    collective=True,
    cpu=_mx.CPU_TILES,
)
def alltoall_quant_matmul(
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
    (m, n), rank, ranks, tiles = c.shape, tl.rank(), tl.ranks(), (bm, bn, bk)
    outbox = tl.symmetric((ranks, m, a.shape[1] + a_scales.shape[1]), tl.u8)
    inbox = tl.symmetric(outbox.shape, tl.u8)
    arrived = tl.signals(ranks, tl.cdiv(m, bm))

    def rows_for(target: int) -> tuple[tl.Tensor, tl.Tensor]:
        return a[target * m : target * m + m], a_scales[target * m : target * m + m]

    def part_of(source: int) -> tuple[tl.Tensor, tl.Tensor]:
        codes, scales = [x.reshape(ranks, x.shape[1] // ranks)[:, source] for x in (b, b_scales)]
        return codes, scales

    tl.phase("send")
    for i, hop in tl.blocks(range(0, m, bm), range(1, ranks), independent=True):
        target = (rank + hop) % ranks
        (codes, scales), message = rows_for(target), outbox[target, i : i + bm]
        _mx.join((codes[i : i + bm], scales[i : i + bm]), message)
        tl.put(inbox.peer(target)[rank, i : i + bm], message, arrived[rank, i // bm])

    for i, j in tl.blocks(range(0, m, bm), range(0, n, bn)):
        # This rank's own part of K comes first, while the others are on their way.
        tl.phase("own part")
        total = _mx.product(rows_for(rank), part_of(rank), (i, j), tiles)
        for hop in range(1, ranks):
            source = (rank - hop) % ranks
            tl.phase("wait")
            tl.wait(arrived[source, i // bm])
            tl.phase("others' parts")
            total = _mx.product(
                _mx.parted(inbox[source], a), part_of(source), (i, j), tiles, total=total
            )
        c[i : i + bm, j : j + bn] = total if bias is None else total + bias[j : j + bn]
