"""register(backward=...), and the gradients of the library, against PyTorch's in float64."""

import math

import pytest
import torch
from torch.autograd import forward_ad

import tileweave.lang as tl
from tileweave import operators
from tileweave.operators import pytorch  # noqa: F401


def gradients(function, inputs, dtype=None):
    """Of a fixed random mixture of all results."""
    leaves = [each.detach().to(dtype or each.dtype).requires_grad_() for each in inputs]
    results, generator = function(*leaves), torch.Generator().manual_seed(1)
    results = results if isinstance(results, tuple) else [results]
    seeds = [
        torch.randn(each.shape, generator=generator).bfloat16().to(each.dtype) for each in results
    ]
    return torch.autograd.grad(results, leaves, seeds)


def assert_same_gradients(ours, theirs, *inputs):
    for found, wanted, like in zip(
        gradients(ours, inputs), gradients(theirs, inputs, torch.float64), inputs, strict=True
    ):
        assert found.dtype == like.dtype
        places = 64 if like.dtype == torch.float32 else 2
        atol = (
            places * torch.finfo(like.dtype).eps * float(wanted.abs().max())
            if wanted.numel()
            else 0
        )
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=atol)


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@tl.kernel("n, n? -> n, n")
def waves(x, shift, sines, squares, by: float = 2.0, *, size=64):
    for i in tl.blocks(range(0, len(x), size)):
        own = x[i : i + size] + (0 if shift is None else shift[i : i + size])
        sines[i : i + size], squares[i : i + size] = tl.sin(own * by), own * own


@tl.kernel("n, n?, n -> n, n")
def back(x, shift, grad_sines, grad_x, grad_shift, by: float, *, size=32):
    for i in tl.blocks(range(0, len(x), size)):
        own = x[i : i + size] + (0 if shift is None else shift[i : i + size])
        grad_x[i : i + size] = grad_shift[i : i + size] = (
            tl.cos(own * by) * by * grad_sines[i : i + size]
        )


@pytest.mark.oldest
def test_a_kernel_as_the_backward():
    operator, (x, shift) = waves.register("tests::waves", backward=back), torch.randn(2, 100)
    assert_same_gradients(lambda x: operator(x, None)[0], lambda x: (2 * x).sin(), x)
    for ours in (
        lambda x, s: operator(x, s, 3.0, size=16)[0],
        compiled(lambda x, s: operator(x, s, 3.0)[0]),
    ):
        assert_same_gradients(ours, lambda x, s: (3 * (x + s)).sin(), x, shift)
    torch.library.opcheck(operator.default, (x, shift))
    with pytest.raises(RuntimeError, match="grad_squares is not 0"):
        gradients(lambda x: operator(x, None), [x])
    x.requires_grad_()
    (first,) = torch.autograd.grad(operator(x, None)[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (first.sum() + x.sum()).backward()


def test_a_function_as_the_backward():
    seen = []

    def backward(x, grad_sines, grad_squares, by, needed):
        seen.append(needed)
        return (x * by).cos() * by * grad_sines + 2 * x * grad_squares, None

    operator, x = waves.register("tests::other_waves", backward=backward), torch.randn(70)
    assert_same_gradients(lambda x: operator(x, None), lambda x: ((2 * x).sin(), x * x), x)
    assert seen == [{"x"}]
    with pytest.raises(RuntimeError, match=r"must give shift a gradient of the shape \[70\]"):
        gradients(operator, [x, x])


def test_forward_mode_is_refused():
    x = torch.ones(2, 2)
    operators.matmul(x, x)
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: torch.ops.tileweave.matmul(x, x), (x,), (x,))
    with forward_ad.dual_level():
        assert (operators.matmul(x, x) == 2).all()
        with pytest.raises(ValueError, match="no forward-mode derivative"):
            operators.matmul(forward_ad.make_dual(x, x), x)


def test_a_backward_that_does_not_fit():
    with pytest.raises(ValueError, match="has the parameter grad_y, which must be one of"):
        waves.register("tests::misnamed", backward=lambda grad_y: grad_y)
    with pytest.raises(ValueError, match="has the output sines"):
        waves.register("tests::misnamed", backward=waves)
    assert not hasattr(torch.ops.tests, "misnamed")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_matmul_and_rms_norm(dtype):
    def normalised(x, gamma):
        rstd = (x.square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + 0.1).rsqrt()
        return x * rstd * gamma, rstd

    for m, k, n in ((37, 600, 45), (0, 5, 3)):
        a, b = torch.randn(m, k).to(dtype), torch.randn(n, k).to(dtype).T
        assert_same_gradients(operators.matmul, torch.matmul, a, b)
    for shape, axes in (((19, 20000), 1), ((3, 50, 4, 7), 2)):
        x, gamma = torch.randn(shape).to(dtype), torch.randn(shape[-axes:]).to(dtype)
        assert_same_gradients(
            lambda *given: operators.rms_norm(*given, eps=0.1), normalised, x, gamma
        )


def attention(q, k, v, lengths=None, left=math.inf, right=math.inf):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    lq, lk = torch.tensor(lengths or [[q.shape[2]], [k.shape[2]]]).reshape(2, -1, 1, 1, 1)
    i, j = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    seen = (i < lq) & (j < lk) & (j >= i + lk - lq - left) & (j <= i + lk - lq + right)
    is_live = seen.any(-1, keepdim=True)
    scores = (q @ k.mT * 0.2).masked_fill(~seen & is_live, -math.inf)
    return scores.softmax(-1) @ v * is_live, scores.logsumexp(-1).masked_fill(~is_live[..., 0], 0)


def ours(*given, **options):
    out, lse = operators.flash_attn(*given, scale=0.2, return_lse=True, **options)
    return out, lse.masked_fill(lse == math.inf, 0)


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)]
)
def test_flash_attn(dtype):
    q, k, v = (
        torch.randn(2, *shape).to(dtype) for shape in ((6, 150, 24), (2, 300, 24), (2, 300, 40))
    )
    lengths = [[150, 70], [300, 33]]
    given = dict(zip(("q_lengths", "kv_lengths"), map(torch.tensor, lengths), strict=True))
    assert_same_gradients(ours, attention, q, k, v)
    assert_same_gradients(
        lambda *x: ours(*x, causal=True, window=(90, -1), **given),
        lambda *x: attention(*x, lengths, 90, 0),
        q,
        k,
        v,
    )


def test_flash_attn_of_packed_sequences():
    def packed(q, k, v):
        starts = torch.tensor([0, 40, 80])
        flat = (each.transpose(1, 2).flatten(0, 1) for each in (q, k, v))
        out, _ = ours(*flat, causal=True, cu_seqlens_q=starts, cu_seqlens_kv=starts)
        return out.unflatten(0, (2, 40)).transpose(1, 2)

    q, k, v = torch.randn(3, 2, 3, 40, 24)
    assert_same_gradients(packed, lambda *x: attention(*x, right=0)[0], q, k, v)
    paged = {"block_table": torch.tensor([[1], [0]]), "kv_lengths": torch.tensor([9, 9])}
    with pytest.raises(ValueError, match="no gradient with a block_table"):
        gradients(lambda *x: ours(*x, **paged), [q, k, v])


@pytest.mark.slow
def test_a_compiled_layer():
    def layer(module, x, gamma, w):
        h = module.matmul(module.rms_norm(x, gamma)[0], w).reshape(1, 40, 2, 8)
        return module.flash_attn(h, h, h, scale=0.2, causal=True, layout="BSND")

    inputs = torch.randn(40, 24), torch.randn(24), torch.randn(24, 16) / 5
    torch.testing.assert_close(
        *(
            gradients(wrap(lambda *x: layer(operators, *x)), inputs)
            for wrap in (compiled, lambda f: f)
        )
    )
