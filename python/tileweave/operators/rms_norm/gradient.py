import tileweave.lang as tl


@tl.kernel("m n, n, m, m n, m -> m n, n: f32", cpu={"bn": 1024})
def rms_norm_backward(
    x: tl.Tensor,
    gamma: tl.Tensor,
    rstd: tl.Tensor,
    grad_y: tl.Tensor,
    grad_rstd: tl.Tensor,
    grad_x: tl.Tensor,
    grad_gamma: tl.Tensor,
    *,
    bm: int = 8,
    bn: int = 512,
) -> None:
    m, n = x.shape
    for i in tl.blocks(range(0, m, bm)):
        rows, grads, scale = x[i : i + bm], grad_y[i : i + bm], rstd[i : i + bm].T
        to_scale = tl.load(grad_rstd[i : i + bm].T)
        for j in range(0, n, bn):
            to_scale += (grads[:, j : j + bn] * gamma[j : j + bn] * rows[:, j : j + bn]).sum(axis=1)
        pull = to_scale * scale / n
        for j in range(0, n, bn):
            direct = grads[:, j : j + bn] * gamma[j : j + bn]
            grad_x[i : i + bm, j : j + bn] = (direct - rows[:, j : j + bn] * scale * pull) * scale
    # By columns, so that the order of the sum does not depend on the blocks.
    for j in tl.blocks(range(0, n, bn)):
        total = tl.zeros(gamma[j : j + bn].shape)
        for i in range(0, m, bm):
            part = slice(i, i + bm), slice(j, j + bn)
            total += (x[part] * rstd[i : i + bm].T * grad_y[part]).sum(axis=0)
        grad_gamma[j : j + bn] = total
