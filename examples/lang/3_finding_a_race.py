"""Finding a race: each rank passes rows to the next, through a buffer that holds only one."""

import numpy as np

import tileweave.lang as tl


@tl.kernel("m n -> m n", collective=True)
def pass_on(x: tl.Tensor, y: tl.Tensor, *, n: int, careful: bool) -> None:
    following, previous = (tl.rank() + 1) % tl.ranks(), (tl.rank() - 1) % tl.ranks()
    inbox = tl.symmetric((n,), x.dtype)
    arrived, taken = tl.signals(), tl.signals()
    if tl.block_index() == 0:
        for i in range(x.shape[0]):
            if careful:
                tl.wait(taken, i)
            tl.put(inbox.peer(following), x[i], arrived)
            tl.wait(arrived, i + 1)
            y[i] = inbox
            tl.notify(taken.peer(previous))


x = list(np.random.default_rng(0).standard_normal((2, 5, 64), np.float32))

# Without the first wait, a row can overwrite one that is still being read. On real ranks that
# happens now and then. The simulator reports it every time, and names both lines.
findings = pass_on.simulate(x, ranks=2, careful=False).findings
print(*findings, sep="\n")
assert {finding.kind for finding in findings} == {"race"}

simulation = pass_on.simulate(x, ranks=2, careful=True)
assert not simulation.findings
np.testing.assert_array_equal(simulation.outputs, x[::-1])
