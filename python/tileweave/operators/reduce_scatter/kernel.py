import operator

import tileweave.lang as tl

OPS = {"sum": operator.add, "max": tl.maximum, "min": tl.minimum}


@tl.kernel("copies ranks*n: i8 -> copies n", collective=True, cpu={"size": 16384})
def reduce_scatter(x: tl.Tensor, y: tl.Tensor, *, op: str = "sum", size: int = 4096) -> None:
    assert op in OPS, f"op is {op!r}, but must be among {list(OPS)}"
    (copies, n), rank, ranks = y.shape, tl.rank(), tl.ranks()
    inbox = tl.symmetric((ranks, copies, n), tl.i8)
    arrived = tl.signals(copies, tl.cdiv(n, size))

    for hop, c, i in tl.blocks(range(ranks), range(copies), range(0, n, size), independent=True):
        owner = (rank + 1 + hop) % ranks
        theirs = x[c, owner * n : (owner + 1) * n]
        tl.put(
            inbox.peer(owner)[rank, c, i : i + size], theirs[i : i + size], arrived[c, i // size]
        )

    for c, i in tl.blocks(range(copies), range(0, n, size)):
        tl.wait(arrived[c, i // size], ranks)
        parts = inbox.view(tl.hif8)[:, c, i : i + size]
        total = parts[0].astype(tl.f32)
        for source in range(1, ranks):
            total = OPS[op](total, parts[source])
        y.view(tl.hif8)[c, i : i + size] = total
