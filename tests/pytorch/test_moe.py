import itertools
from types import SimpleNamespace

import pytest
import torch

import tileweave.torch as tw
from ranks import on_ranks
from references import assert_near, normal

H, WIDTH, TOP_K = 40, 33, 3
TENSORS = ("x", "weights", "gate_up", "down", "gate_up_bias", "down_bias")


def problem(rank, tokens, held=2, size=3, only=None, dtype=torch.float32):
    ids = (normal(tokens, TOP_K, key=("ids", rank)) * 999).long() % (held * size + 1) - 1
    shapes = [(tokens, H), (tokens, TOP_K), (held, H, 2 * WIDTH), (held, WIDTH, H)]
    shapes += [(held, 2 * WIDTH), (held, H)]
    scales = [1, 1, 0.5, 0.1, 1, 1]
    tensors = {
        name: (normal(*shape, key=(name, rank)) * scale).to(dtype)
        for name, shape, scale in zip(TENSORS, shapes, scales, strict=True)
    }
    return SimpleNamespace(ids=ids if only is None else torch.full_like(ids, only), **tensors)


def tracked(own, dtype=None):
    leaves = {name: getattr(own, name).detach().to(dtype).requires_grad_() for name in TENSORS}
    return SimpleNamespace(ids=own.ids, **leaves)


def reference(problems, activation="swiglu"):
    """Every rank's result, with each token through all experts."""
    gate_up, down, gate_up_bias, down_bias = (
        torch.cat([getattr(p, name).double() for p in problems]) for name in TENSORS[2:]
    )
    outs = []
    for p in problems:
        both = p.x.double() @ gate_up + gate_up_bias[:, None]
        if activation == "swiglu":
            hidden = torch.nn.functional.silu(both[..., :WIDTH]) * both[..., WIDTH:]
        else:
            gate, up = both[..., ::2].clamp(max=7), both[..., 1::2].clamp(-7, 7)
            hidden = gate * torch.sigmoid(1.702 * gate) * (up + 1)
        shares = ((p.ids == torch.arange(len(down))[:, None, None]) * p.weights.double()).sum(-1)
        outs.append((shares[..., None] * (hidden @ down + down_bias[:, None])).sum(0))
    return outs


def fused(p, **options):
    biases = {"gate_up_bias": p.gate_up_bias, "down_bias": p.down_bias}
    return tw.moe_ffn(p.x, p.ids, p.weights, p.gate_up, p.down, **biases, **options)


def by_dispatch(p):
    rows, counts = tw.moe_dispatch(p.x, p.ids, 6)
    outs = []
    for e, part in enumerate(rows.split(counts.tolist())):
        gate, up = (part @ p.gate_up[e] + p.gate_up_bias[e]).chunk(2, 1)
        outs.append((torch.nn.functional.silu(gate) * up) @ p.down[e] + p.down_bias[e])
    return tw.moe_combine(torch.cat(outs), p.ids, p.weights, 6)


def by_grouped_matmuls(p):
    ids, order = p.ids.flatten().sort(stable=True)
    ids, order = ids[ids >= 0], order[ids >= 0]
    counts, tokens = ids.bincount(minlength=6), order // TOP_K
    both, _ = tw.alltoallv_grouped_matmul(p.x[tokens], counts, p.gate_up, p.gate_up_bias)
    hidden = torch.nn.functional.silu(both[:, :WIDTH]) * both[:, WIDTH:]
    rows = tw.grouped_matmul_alltoallv(hidden, counts.tolist(), p.down, p.down_bias)
    return torch.zeros_like(p.x).index_add(0, tokens, rows * p.weights.flatten()[order, None])


def assert_matches(run, problems, rank, activation="swiglu"):
    exact = [tracked(p, torch.float64) for p in problems]
    outs = reference(exact, activation)
    seeds = [normal(*out.shape, key=r) for r, out in enumerate(outs)]
    torch.autograd.backward(outs, seeds)
    own = tracked(problems[rank])
    out = run(own)
    assert_near(out, outs[rank])
    out.backward(seeds[rank])
    for name in TENSORS:
        assert_near(getattr(own, name).grad, getattr(exact[rank], name).grad)
    return own


@pytest.mark.parametrize("run", [fused, by_dispatch, by_grouped_matmuls])
def test_results_and_gradients_for_uneven_skewed_and_empty_routes(run):
    @on_ranks(3)
    def _(rank, size):
        for tokens, only in [
            ((5, 9, 30), None),
            ((7, 0, 2), 3),
            ((0, 0, 0), None),
            ((2, 1, 3), -1),
        ]:
            problems = [problem(r, tokens[r], only=only) for r in range(size)]
            own = assert_matches(run, problems, rank)
            for expert in range(2):
                if only is not None and 2 * rank + expert != only:
                    assert not own.gate_up.grad[expert].any()


@pytest.mark.parametrize("run", [fused, by_grouped_matmuls])
def test_a_rank_without_tokens_need_not_track_them(run):
    @on_ranks(3)
    def _(rank, size):
        def untracked(p):
            if rank > 0:
                return run(p)
            out = run(
                SimpleNamespace(**vars(p) | {"x": p.x.detach(), "weights": p.weights.detach()})
            )
            return out + p.x + p.weights.sum()

        assert_matches(untracked, [problem(r, 4 * r) for r in range(size)], rank)


def test_the_gpt_oss_activation_and_ranks_without_experts():
    @on_ranks(3, "gloo")
    def _(rank, size):
        problems = [problem(r, 11, held=int(r < 2)) for r in range(size)]
        for p in problems:
            p.ids = p.ids.clamp(max=1)
        assert_matches(
            lambda p: fused(p, activation="gpt_oss", num_experts=2), problems, rank, "gpt_oss"
        )


def test_every_type_and_format():
    @on_ranks(2)
    def _(rank, size):
        formats = [None, "fp32", "bf16", "int8", "mxfp8", "mxfp8_e5m2", "mxfp4"]
        for dtype, format in itertools.product([torch.float32, torch.bfloat16], formats):
            problems = [problem(r, 5 + 4 * r, size=2, dtype=dtype) for r in range(size)]
            own = SimpleNamespace(**vars(problems[rank]))
            if format:
                own.gate_up = tw.pack_weight(own.gate_up, format)
                own.down = [tw.pack_weight(each, format) for each in own.down]
                for p, name in itertools.product(problems, ["gate_up", "down"]):
                    setattr(p, name, tw.pack_weight(getattr(p, name), format).dequantize())
            own.x = own.x.clone().requires_grad_()
            exact = [tracked(p, torch.float64) for p in problems]
            out, expected = fused(own), reference(exact)
            assert out.dtype == dtype
            assert_near(out, expected[rank])
            out.sum().backward()
            torch.cat(expected).sum().backward()
            assert_near(own.x.grad, exact[rank].x.grad)

            for p in problems:
                p.x = tw.mx_quantize(p.x, "e4m3").dequantize()
            assert_near(fused(own, activations="mxfp8"), reference(problems)[rank])
            own.x = tw.mx_quantize(own.x, "e4m3")
            assert_near(fused(own, out_dtype=torch.float16), reference(problems)[rank])


def test_int8_activations_cost_about_a_percent():
    @on_ranks(2)
    def _(rank, size):
        p = problem(rank, 20, size=2)
        p.gate_up, p.down = tw.pack_weight(p.gate_up, "mxfp4"), tw.pack_weight(p.down, "int8")
        exact = fused(p)
        assert 1e-4 < (fused(p, activations="int8") - exact).norm() / exact.norm() < 0.02


def test_one_ranks_mistake_is_named_on_all():
    @on_ranks(3)
    def _(rank, size):
        good = problem(rank, 5)
        ids = good.ids.clone()
        ids[3, 1] = 6
        for name, value, message in [
            ("ids", ids, "token 3 has expert id 6; it must be from 0 to 5"),
            ("ids", ids.float(), "expert_ids is float32"),
            ("ids", ids.tolist(), "expert_ids is a list"),
            ("weights", good.weights[:, :2], r"weights has shape \[5, 2\]"),
            ("x", good.x[:4], "the same tokens"),
            ("gate_up", good.gate_up.mT, r"must be \[experts,40,N\]"),
            ("gate_up", good.gate_up[0], "w_gate_up has 2 dimensions"),
            ("down", [], "w_down is a list"),
            ("down_bias", good.down_bias[:1], "the bias of w_down"),
        ]:
            with pytest.raises(RuntimeError, match=message):
                fused(SimpleNamespace(**vars(good) | ({name: value} if rank == 1 else {})))
        with pytest.raises(RuntimeError, match="rows to the experts of rank 0, which has passed 0"):
            tw.moe_combine(good.x[:0], good.ids, good.weights, 6)
        with pytest.raises(RuntimeError, match="activation=gpt_oss"):
            fused(good, activation="gpt_oss" if rank else "swiglu")
        with pytest.raises(RuntimeError, match="moe_dispatch: token 3 has expert id 6"):
            tw.moe_dispatch(good.x, ids, 6)
        with pytest.raises(RuntimeError, match="counts adds up to 6 rows"):
            tw.alltoallv_grouped_matmul(good.x, [1] * 6, good.gate_up)
        assert_near(fused(good), reference([problem(r, 5) for r in range(size)])[rank])


def test_compiled_with_gradients_and_with_quantized_operands():
    @on_ranks(2)
    def _(rank, size):
        compiled = torch.compile(fused, fullgraph=True, dynamic=True)
        for tokens in (5, 12):
            assert_matches(compiled, [problem(r, tokens + r, size=2) for r in range(size)], rank)
        broken = torch.compile(by_grouped_matmuls, backend="eager")
        assert_matches(broken, [problem(r, 5, held=3, size=2) for r in range(size)], rank)
        packed = tw.pack_weight(normal(80, 6, key=rank), "mxfp4")

        def function(x):
            first = tw.alltoall_matmul(tw.mx_quantize(x, "e4m3"), packed)
            both = tw.quantized_all_gather(x, "int8").view(-1, 80)
            return first, tw.matmul_alltoall(both, packed, activations="int8")

        x = normal(4, 40, key=rank).requires_grad_()
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        assert all(map(torch.equal, compiled(x), function(x)))
