import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


@tl.kernel("p q r s m k, p q r s n k, p q r s n? -> p q r s m n", cpu=CPU_TILES)
def batch_matmul(
    a: tl.Tensor,
    b: tl.Tensor,
    bias: tl.Tensor | None,
    c: tl.Tensor,
    *,
    bm: int = 64,
    bn: int = 64,
) -> None:
    batch = [range(extent) for extent in c.shape[:4]]
    for p, q, r, s, i, j in tl.blocks(*batch, range(0, c.shape[4], bm), range(0, c.shape[5], bn)):
        total = product(a[p, q, r, s, i : i + bm], b[p, q, r, s, j : j + bn].T)
        if bias is not None:
            total = total + bias[p, q, r, s, j : j + bn]
        c[p, q, r, s, i : i + bm, j : j + bn] = total
