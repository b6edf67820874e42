"""Attention for one new token of each sequence, over a cache that lies in pages."""

import math

import torch

import tileweave.lang as tl


# `share` heads of queries use each group of keys, so they are the rows of one tile.
@tl.kernel("b g share d, p g size d, p g size d, b w: i32, b: i32 -> b g share d")
def decode(
    q: tl.Tensor,
    keys: tl.Tensor,
    values: tl.Tensor,
    table: tl.Tensor,
    lengths: tl.Tensor,
    out: tl.Tensor,
    *,
    share: int,
    size: int,
    d: int,
) -> None:
    for b, g in tl.blocks(range(q.shape[0]), range(q.shape[1])):
        top, weight = tl.full((share, 1), -math.inf), tl.zeros((share, 1))
        total = tl.zeros((share, d))
        for at in range(tl.cdiv(lengths[b], size)):
            # The slice leaves out what the last page does not hold yet.
            page, live = table[b, at], lengths[b] - at * size
            scores = q[b, g] @ keys[page, g, :live].T * d**-0.5
            # An online softmax: what has been summed shrinks when the maximum grows.
            new_top = tl.maximum(top, scores.max(axis=1))
            decay, powers = tl.exp(top - new_top), tl.exp(scores - new_top)
            weight = weight * decay + powers.sum(axis=1)
            total = total * decay + powers.astype(q.dtype) @ values[page, g, :live]
            top = new_top
        out[b, g] = total / weight


torch.manual_seed(0)
q, (keys, values) = torch.randn(3, 2, 4, 64), torch.randn(2, 12, 2, 32, 64)
table, lengths = torch.randperm(12).int().reshape(3, 4), torch.tensor([100, 1, 64]).int()

out = decode(q, keys, values, table, lengths)
for b, length in enumerate(lengths):
    k, v = (each[table[b]].transpose(0, 1).flatten(1, 2)[:, :length] for each in (keys, values))
    torch.testing.assert_close(out[b], torch.nn.functional.scaled_dot_product_attention(q[b], k, v))

simulation = decode.simulate(q, keys, values, table, lengths, arch="a5")
assert not simulation.findings
torch.testing.assert_close(torch.from_numpy(simulation.outputs), out)
print("checked:", *simulation.checked)
