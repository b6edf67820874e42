"""The router of a mixture of experts: a product, the best experts of each token, and their load."""

import torch

import tileweave.lang as tl


# `load` ends in `!`, so the caller gives it, and it keeps what it held.
@tl.kernel("t h, h e -> t k: f32, t k: i32, e: i32!")
def route(
    x: tl.Tensor,
    gate: tl.Tensor,
    weights: tl.Tensor,
    experts: tl.Tensor,
    load: tl.Tensor,
    *,
    e: int,
    k: int,
    rows: int = 32,
) -> None:
    for i in tl.blocks(range(0, len(x), rows)):
        # Windows may be of any depth: the product runs over all of h.
        best, chosen = tl.topk(x[i : i + rows] @ gate, k)
        powers = tl.exp(best - best[:, :1])
        weights[i : i + rows] = powers / powers.sum(axis=1)
        experts[i : i + rows] = chosen
        # All blocks add to the same counters, which only an atomic may do.
        tl.atomic_add(load, 1, chosen.reshape(-1))


torch.manual_seed(0)
x, gate = torch.randn(100, 256), torch.randn(256, 48) / 16
best, wanted = (x @ gate).topk(4)

weights, experts, load = route(x, gate, load=torch.zeros(48, dtype=torch.int32), k=4)
torch.testing.assert_close(weights, best.softmax(dim=1))
assert torch.equal(experts, wanted.int())
assert torch.equal(load, wanted.flatten().bincount(minlength=48).int())

simulation = route.simulate(x, gate, load=torch.zeros_like(load), k=4)
assert not simulation.findings
assert (simulation.outputs[2] == load.numpy()).all()
print("tokens for each expert:", load.tolist())
