import tileweave.lang as tl


# The defaults after `*` are for an NPU, and `cpu` has those for a CPU.
@tl.kernel("n -> n", collective=True, cpu={"size": 16384})
def my_operator(x: tl.Tensor, y: tl.Tensor, *, size: int = 2048) -> None:
    n, rank, ranks = x.shape[0], tl.rank(), tl.ranks()
    inbox = tl.symmetric((ranks, n), x.dtype)
    arrived = tl.signals(tl.cdiv(n, size))

    # Send everything before waiting for anything. Each rank starts with another peer.
    # That no two trips write the same place cannot be proved here, so it is promised.
    for hop, i in tl.blocks(range(ranks), range(0, n, size), independent=True):
        theirs = inbox.peer((rank + 1 + hop) % ranks)
        tl.put(theirs[rank, i : i + size], x[i : i + size], arrived[i // size])

    for i in tl.blocks(range(0, n, size)):
        tl.wait(arrived[i // size], ranks)
        total = tl.zeros(y[i : i + size].shape)
        for source in range(ranks):
            total += inbox[source, i : i + size]
        y[i : i + size] = total
