import tileweave.lang as tl


@tl.kernel("t c d, t c d, t d, c d, t: u8? -> t c d", cpu={"bn": 8192})
def engram_gate(
    x: tl.Tensor,
    key: tl.Tensor,
    value: tl.Tensor,
    weight: tl.Tensor,
    mask: tl.Tensor | None,
    y: tl.Tensor,
    eps: float,
    clamp: float,
    *,
    bc: int = 4,
    bn: int = 512,
) -> None:
    d = x.shape[2]
    for t, c in tl.blocks(range(x.shape[0]), range(0, x.shape[1], bc)):
        rows, keys, out = x[t, c : c + bc], key[t, c : c + bc], y[t, c : c + bc]
        if mask is not None and mask[t] != 0:
            out[...] = rows
        else:
            dot = squares = key_squares = tl.zeros((rows.shape[0], 1))
            for j in range(0, d, bn):
                a, b = rows[:, j : j + bn].astype(tl.f32), keys[:, j : j + bn].astype(tl.f32)
                dot += (a * weight[c : c + bc, j : j + bn] * b).sum(axis=1)
                squares += (a * a).sum(axis=1)
                key_squares += (b * b).sum(axis=1)
            score = dot / (tl.sqrt(squares / d + eps) * tl.sqrt((key_squares / d + eps) * d))
            root = tl.sqrt(tl.maximum(abs(score), clamp))
            gate = tl.sigmoid(tl.where(score < 0, -root, root))
            for j in range(0, d, bn):
                out[:, j : j + bn] = rows[:, j : j + bn] + gate * value[t, j : j + bn]
