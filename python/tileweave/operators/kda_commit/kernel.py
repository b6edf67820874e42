import tileweave.lang as tl

# So many records take one pass over the state.
_AT_ONCE = 4


@tl.kernel(
    "b s heads d: f16, b s heads d: f16, b s heads d: f32, b -> b heads d d: f32!", cpu={"bv": 128}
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
        updates, keys = tl.scratch((_AT_ONCE, state.shape[0])), tl.scratch((_AT_ONCE, d))
        for first in range(0, accepted[b], _AT_ONCE):
            updates[...], keys[...], later = 0, 0, tl.full((1, d), 1.0)
            for i in range(min(accepted[b] - first, _AT_ONCE) - 1, -1, -1):
                updates[i], keys[i] = u[b, first + i, h, j : j + bv], k[b, first + i, h] * later
                later = later * decay[b, first + i, h]
            total = state * later
            for i in tl.unroll(range(_AT_ONCE)):
                total = total + updates[i].T * keys[i]
            state[...] = total
