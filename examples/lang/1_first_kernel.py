"""A first kernel: the softmax of each row. It runs here and in the simulator, and becomes C++."""

import numpy as np

import tileweave.lang as tl


# The signature names the extents. Parameters after * are constants, so `n` is one here: the kernel
# is compiled for each width, and a whole row fits a tile.
@tl.kernel("m n -> m n")
def softmax(x: tl.Tensor, y: tl.Tensor, *, n: int, rows: int = 8) -> None:
    # The blocks share out the trips of this loop. On a CPU they run on threads.
    for i in tl.blocks(range(0, x.shape[0], rows)):
        # A slice clips at the edge, as in NumPy. With two slots, an NPU loads ahead.
        tile = tl.load(x[i : i + rows], slots=2)
        powers = tl.exp(tile - tile.max(axis=1))
        y[i : i + rows] = powers / powers.sum(axis=1)


x = np.random.default_rng(0).standard_normal((100, 300), np.float32)
wanted = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)

np.testing.assert_allclose(softmax(x), wanted, rtol=1e-5)

simulation = softmax.simulate(x)
assert not simulation.findings
np.testing.assert_allclose(simulation.outputs, wanted, rtol=1e-5)

print(softmax.to_ascend(tl.f32, n=300))
