"""Cross-entropy over a vocabulary of any size, as a PyTorch operator with a gradient."""

import torch

import tileweave.lang as tl


@tl.kernel("t v, t: i64 -> t: f32, t: f32")
def forward(logits: tl.Tensor, targets: tl.Tensor, loss: tl.Tensor, lse: tl.Tensor) -> None:
    for i in tl.blocks(range(len(logits))):
        top, total = tl.full((1,), -3e38), tl.zeros((1,))
        for j in range(0, logits.shape[1], 2048):
            new_top = tl.maximum(top, logits[i, j : j + 2048].max())
            powers = tl.exp(logits[i, j : j + 2048] - new_top)
            top, total = new_top, total * tl.exp(top - new_top) + powers.sum()
        lse[i : i + 1] = top + tl.log(total)
        loss[i : i + 1] = top - logits[i, targets[i]] + tl.log(total)


# It takes what it needs of forward's tensors by their names, and grad_NAME for their gradients.
@tl.kernel("t v, t: i64, t, t -> t v")
def backward(
    logits: tl.Tensor,
    targets: tl.Tensor,
    lse: tl.Tensor,
    grad_loss: tl.Tensor,
    grad_logits: tl.Tensor,
) -> None:
    for i, j in tl.blocks(range(len(logits)), range(0, logits.shape[1], 2048)):
        shares = tl.exp(logits[i, j : j + 2048] - lse[i])
        is_target = tl.arange(shares.shape[1]) == targets[i] - j
        grad_logits[i, j : j + 2048] = (shares - is_target) * grad_loss[i]


cross_entropy = forward.register("tutorial::cross_entropy", backward=backward)

torch.manual_seed(0)
logits, targets = torch.randn(20, 5000, requires_grad=True), torch.randint(5000, (20,))
ours = cross_entropy(logits, targets)[0].mean()
theirs = torch.nn.functional.cross_entropy(logits, targets)
torch.testing.assert_close(ours, theirs)
gradients = [torch.autograd.grad(each, logits) for each in (ours, theirs)]
torch.testing.assert_close(*gradients, rtol=1e-5, atol=0)

assert not forward.simulate(logits, targets).findings
print("the loss is", ours.item())
