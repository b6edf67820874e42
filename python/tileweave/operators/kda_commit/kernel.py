import tileweave.lang as tl


@tl.kernel(
    "b s heads d: f16, b s heads d: f16, b s heads d: f32, b -> b heads d d: f32!", cpu={"bv": 64}
)
def kda_commit(
    u: tl.Tensor,
    k: tl.Tensor,
    decay: tl.Tensor,
    accepted: tl.Tensor,
    checkpoint: tl.Tensor,
    *,
    d: int,
    bv: int = 32,
) -> None:
    sequences, s, heads, _ = u.shape
    for each in range(sequences):
        assert 0 <= accepted[each] <= s, "one of accepted is negative, or exceeds the records"
    for b, h, j in tl.blocks(range(sequences), range(heads), range(0, d, bv)):
        state = checkpoint[b, h, j : j + bv]
        for t in range(accepted[b]):
            state[...] = state * decay[b, t, h] + u[b, t, h, j : j + bv].T * k[b, t, h]
