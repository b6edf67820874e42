import tileweave.lang as tl
from tileweave.operators.flash_kda.kernel import normalised
from tileweave.operators.helpers.sequences import Batch


@tl.kernel(
    "b 3*heads s d, b heads s d, b heads s, heads: f32, heads d: f32, batch heads d d: f32, c? -> "
    "b heads s d!, batch most heads d: f16!, batch most heads d: f16!, batch most heads d: f32!",
    cpu={"bv": 64},
)
def fused_recurrent_kda_replayssm(
    qkv: tl.Tensor,
    g: tl.Tensor,
    beta: tl.Tensor,
    a_log: tl.Tensor,
    dt_bias: tl.Tensor,
    checkpoint: tl.Tensor,
    starts: tl.Tensor | None,
    out: tl.Tensor,
    u: tl.Tensor,
    k: tl.Tensor,
    decay: tl.Tensor,
    scale: float,
    lower_bound: float,
    *,
    d: int,
    bv: int = 32,
) -> None:
    sequences, heads = checkpoint.shape[:2]
    batch = Batch(starts, None, sequences, g.shape[2])
    for each in range(sequences):
        assert batch.span(each)[2] <= u.shape[1], (
            "a sequence is longer than the records u, k and decay"
        )
    for own, h, j in tl.blocks(range(sequences), range(heads), range(0, d, bv), independent=True):
        (first, room, live), b = batch.span(own), own if starts is None else 0
        state, rate = tl.load(checkpoint[own, h, j : j + bv]), tl.exp(a_log[h])
        for t in range(first, first + live):
            query, key = normalised(qkv[b, h, t]), normalised(qkv[b, heads + h, t])
            factors = tl.exp(tl.sigmoid((g[b, h, t] + dt_bias[h]) * rate) * lower_bound)
            value = qkv[b, 2 * heads + h, t, j : j + bv].T
            update = (value - (state * (factors * key)).sum(axis=1)) * tl.sigmoid(beta[b, h, t])
            state = state * factors + update * key
            out[b, h, t, j : j + bv] = (state * query).sum(axis=1) * scale
            u[own, t - first, h, j : j + bv] = update
            if j == 0:
                k[own, t - first, h], decay[own, t - first, h] = key, factors
        for t in range(first + live, first + room):
            out[b, h, t, j : j + bv] = 0
