import tileweave.lang as tl


# The defaults after `*` are for an NPU, and `cpu` has those for a CPU.
@tl.kernel("m n, m n -> m n", cpu={"bm": 8, "bn": 4096})
def gated(
    x: tl.Tensor, gate: tl.Tensor, y: tl.Tensor, scale: float = 1.0, *, bm: int = 8, bn: int = 256
) -> None:
    m, n = x.shape
    for i, j in tl.blocks(range(0, m, bm), range(0, n, bn)):
        g = gate[i : i + bm, j : j + bn]
        y[i : i + bm, j : j + bn] = x[i : i + bm, j : j + bn] * g / (1 + tl.exp(-g)) * scale
