import tileweave.lang as tl
from tileweave.operators.helpers.rotary import normalised
from tileweave.operators.helpers.sequences import Batch


@tl.kernel(
    "b 3*heads s d, b heads s d, b heads s, heads: f32, heads d: f32, batch heads d d: f32, c? -> "
    "b heads s d!, batch most heads d: f16!, batch most heads d: f16!, batch most heads d: f32!",
    cpu={"bv": 128},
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
    chunk: int = 8,
) -> None:
    """Within a chunk, the state is its first one, decayed, plus a term for each token so far.

    So one product reads it for all those tokens, and the last chunk need not write it at all.
    """
    sequences, heads = checkpoint.shape[:2]
    batch = Batch(starts, None, sequences, g.shape[2])
    for each in range(sequences):
        assert batch.span(each)[2] <= u.shape[1], (
            "a sequence is longer than the records u, k and decay"
        )
    for own, h, j in tl.blocks(range(sequences), range(heads), range(0, d, bv), independent=True):
        (first, room, live), b = batch.span(own), own if starts is None else 0
        part, rate = slice(j, j + bv), tl.exp(a_log[h])
        width = checkpoint[own, h, part].shape[0]
        later, updates = tl.scratch((width, d)), tl.scratch((chunk, width))
        (queries, keys, terms), probes = (
            [tl.scratch((chunk, d)) for _ in "qkt"],
            tl.scratch((2 * chunk, d)),
        )
        answers = tl.scratch((2 * chunk, width))
        for i in range(0, live, chunk):
            count, decayed = min(live - i, chunk), tl.full((1, d), 1.0)
            tokens, records = slice(first + i, first + i + count), slice(i, i + count)
            queries[:count], keys[:count] = [normalised(qkv[b, x + h, tokens]) for x in (0, heads)]
            factors = tl.exp(tl.sigmoid((g[b, h, tokens] + dt_bias[h]) * rate) * lower_bound)
            if j == 0:
                k[own, records, h], decay[own, records, h] = keys[:count], factors
            for t in range(count):
                decayed = decayed * factors[t : t + 1][:1]
                probes[2 * t], probes[2 * t + 1] = decayed * keys[t], decayed * queries[t]
            if i == 0:
                answers[: 2 * count] = probes[: 2 * count] @ checkpoint[own, h, part].T
            else:
                answers[: 2 * count] = probes[: 2 * count] @ later.T
            for t in range(count):
                terms[:t] = terms[:t] * factors[t : t + 1][:1]
                known = ((terms[:t] * keys[t]).sum(axis=1) * updates[:t]).sum(axis=0)
                error = qkv[b, 2 * heads + h, first + i + t, part] - answers[2 * t] - known
                updates[t], terms[t] = error * tl.sigmoid(beta[b, h, first + i + t]), keys[t]
                added = (terms[: t + 1] * queries[t]).sum(axis=1) * updates[: t + 1]
                out[b, h, first + i + t, part] = (answers[2 * t + 1] + added.sum(axis=0)) * scale
            u[own, records, h, part] = updates[:count]
            if i + chunk < live:
                if i == 0:
                    later[...] = checkpoint[own, h, part]
                later[...] = later * decayed + updates.T @ terms
        for t in range(first + live, first + room):
            out[b, h, t, part] = 0
