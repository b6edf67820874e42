import tileweave.lang as tl


@tl.kernel("m n, n -> m n, m: f32", cpu={"bm": 8, "bn": 16384})
def rms_norm(
    x: tl.Tensor,
    gamma: tl.Tensor,
    y: tl.Tensor,
    rstd: tl.Tensor,
    eps: float = 1e-6,
    *,
    bm: int = 8,
    bn: int = 512,
) -> None:
    m, n = x.shape
    for i in tl.blocks(range(0, m, bm)):
        rows = x[i : i + bm]
        squares = tl.zeros((rows.shape[0], 1))
        for j in range(0, n, bn):
            part = tl.load(rows[:, j : j + bn], slots=2).astype(tl.f32)
            squares += (part * part).sum(axis=1)
        scale = 1 / tl.sqrt(squares / n + eps)
        rstd[i : i + bm] = scale
        for j in range(0, n, bn):
            y[i : i + bm, j : j + bn] = rows[:, j : j + bn] * scale * gamma[j : j + bn]
