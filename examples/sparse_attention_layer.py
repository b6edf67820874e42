"""A DeepSeek-style attention layer from six operators of the library, over paged caches.

An indexer scores all earlier tokens cheaply in FP4, and attention reads only the best of them. This
runs two prompts and then decodes, and compares each step with the same layer in plain PyTorch.
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from tileweave import operators

HIDDEN, RANK, HEADS, WIDTH, ROPE = 1024, 256, 16, 128, 64
GROUPS, GROUP_RANK, INDEX_HEADS, INDEX_WIDTH = 2, 128, 8, 128
TOP, PAGE, PAGES_EACH = 48, 32, 8
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)

#: E4M3 codes, and an E8M0 byte for each 32 of them.
Mx = tuple[Tensor, Tensor]


def to_mx(x: Tensor) -> Mx:
    blocks = x.unflatten(-1, (-1, 32))
    powers = (blocks.abs().amax(-1).clamp(min=1e-4) / 448).log2().ceil()
    codes = (blocks / powers.exp2()[..., None]).flatten(-2).to(torch.float8_e4m3fn)
    return codes, (powers + 127).to(torch.uint8)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape) / float(shape[-1] ** 0.5)


class Weights:
    def __init__(self) -> None:
        self.qa, self.qb = to_mx(normal(RANK, HIDDEN)), to_mx(normal(HEADS * WIDTH, RANK))
        self.kv = to_mx(normal(WIDTH, HIDDEN))
        self.index_q = to_mx(normal(INDEX_HEADS * INDEX_WIDTH, RANK))
        self.index_w = normal(INDEX_HEADS, HIDDEN).bfloat16()
        self.index_k = normal(INDEX_WIDTH, HIDDEN).bfloat16()
        self.out_a = to_mx(normal(GROUPS, GROUP_RANK, HEADS * WIDTH // GROUPS))
        self.out_b = to_mx(normal(HIDDEN, GROUPS * GROUP_RANK))
        self.gammas = [1 + normal(size) for size in (RANK, WIDTH, INDEX_WIDTH)]
        self.sinks = torch.randn(HEADS)


def tables(positions: Tensor) -> tuple[Tensor, Tensor]:
    angles = positions[:, None] * 1e4 ** -(torch.arange(ROPE) // 2 / (ROPE // 2))
    return angles.cos(), angles.sin()


@dataclass
class Caches:
    latents: Tensor
    keys: Tensor
    key_scales: Tensor
    table: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, batch: int) -> "Caches":
        """Their bytes start as NaN, and each sequence has shuffled pages."""
        widths = WIDTH + WIDTH // 16, INDEX_WIDTH // 2, INDEX_WIDTH // 32
        latents, keys, scales = (
            torch.full((batch * PAGES_EACH, PAGE, 1, x), 255, dtype=torch.uint8) for x in widths
        )
        table = torch.randperm(batch * PAGES_EACH).view(batch, -1)
        return cls(latents, keys, scales, table, torch.zeros(batch, dtype=torch.int64))


def layer(w: Weights, caches: Caches, x: Tensor, counts: Tensor) -> Tensor:
    """x [T, HIDDEN] has so many new tokens of each sequence."""
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    owners = torch.repeat_interleave(counts)
    positions = torch.arange(len(x)) + (caches.lengths - starts[:-1])[owners]
    caches.lengths += counts
    pages, (cos, sin) = caches.table[owners], tables(positions)

    def slots(places: Tensor) -> Tensor:
        return pages.gather(1, places // PAGE) * PAGE + places % PAGE

    own = slots(positions[:, None])[:, 0]
    q, *qr = operators.attn_prologue(
        *to_mx(x.float()),
        *w.qa,
        *w.qb,
        *w.kv,
        w.gammas[0],
        w.gammas[1],
        cos,
        sin,
        own,
        caches.latents,
    )
    operators.indexer_prologue_k(
        x, w.index_k, w.gammas[2], cos, sin, own, caches.keys, caches.key_scales
    )
    index_q, index_scales, factors = operators.indexer_prologue_qw(
        qr[0], qr[1], *w.index_q, x, w.index_w, cos, sin, INDEX_WIDTH**-0.5
    )
    chosen, *_ = operators.quant_lightning_indexer(
        *(index_q, index_scales, caches.keys, caches.key_scales, factors, starts),
        topk=TOP,
        causal=True,
        kv_lengths=caches.lengths,
        block_table=caches.table,
    )
    listed = slots(chosen[:, 0].long().clamp(min=0))[:, None]
    attended, _ = operators.mixed_quant_sparse_flash_mla(
        q, caches.latents, listed, (positions + 1).clamp(max=TOP), w.sinks
    )
    out: Tensor = operators.attn_epilogue(attended, cos, sin, *w.out_a, *w.out_b)
    return out


def plain_layer(w: Weights, x: Tensor) -> Tensor:
    """Of one whole sequence, in float64 but for the roundings that the operators define."""

    def values(mx: Mx) -> Tensor:
        return mx[0].double() * (mx[1].double() - 127).exp2().repeat_interleave(32, -1)

    def bf16(y: Tensor) -> Tensor:
        return y.bfloat16().double()

    def tops(y: Tensor) -> Tensor:
        return torch.amax(y.unflatten(-1, (-1, 32)).abs(), -1).repeat_interleave(32, -1)

    def fp4(y: Tensor) -> Tensor:
        scales = (tops(y) / 6).log2().ceil().exp2()
        return (
            FP4[torch.bucketize((y / scales).abs(), (FP4[1:] + FP4[:-1]) / 2)] * y.sign() * scales
        )

    def ocp(y: Tensor) -> Tensor:
        scales = (tops(bf16(y)).log2().floor() - 8).exp2()
        return (bf16(y) / scales).clamp(-448, 448).to(torch.float8_e4m3fn).double() * scales

    def rms(y: Tensor, gamma: Tensor) -> Tensor:
        return torch.rms_norm(y, gamma.shape, gamma.double(), 1e-6)

    def rope(y: Tensor, sign: int = 1) -> Tensor:
        cos, sin = (
            t.view(len(x), *[1] * (y.dim() - 2), ROPE) for t in tables(torch.arange(len(x)))
        )
        tail = y[..., -ROPE:]
        partners = torch.stack([-tail[..., 1::2], tail[..., ::2]], -1).flatten(-2)
        return torch.cat([y[..., :-ROPE], tail * cos + sign * partners * sin], -1)

    hidden, x = values(to_mx(x.float())), x.double()
    qr = values(to_mx(bf16(rms(hidden @ values(w.qa).T, w.gammas[0]))))
    q = bf16(rope((qr @ values(w.qb).T).view(len(x), HEADS, WIDTH)))
    latents = values(to_mx(rope(rms(hidden @ values(w.kv).T, w.gammas[1]))))
    index_q = fp4(rope((qr @ values(w.index_q).T).view(len(x), INDEX_HEADS, INDEX_WIDTH)))
    index_k = fp4(bf16(rope(bf16(rms(bf16(x @ w.index_k.double().T), w.gammas[2])))))
    factors = x @ w.index_w.double().T * INDEX_WIDTH**-0.5
    is_past = torch.ones(len(x), len(x), dtype=torch.bool).tril()
    ranks = bf16((factors[..., None] * (index_q @ index_k.T).relu()).sum(1)).where(
        is_past, -torch.inf
    )
    best = ranks.argsort(dim=1, descending=True, stable=True)[:, :TOP]
    seen = is_past & torch.zeros_like(is_past).scatter(1, best, True)
    scores = (q @ latents.T * WIDTH**-0.5).where(seen[:, None], -torch.inf)
    powers = torch.cat([scores, w.sinks.expand(len(x), -1)[..., None]], 2).softmax(2)[..., :-1]
    grouped = ocp(rope(bf16(powers @ latents), -1)).view(len(x), GROUPS, -1)
    return (
        ocp(torch.einsum("tgk,grk->tgr", grouped, values(w.out_a))).flatten(1) @ values(w.out_b).T
    )


def main() -> None:
    torch.manual_seed(0)
    prompts, steps = [150, 37], 20
    w, caches = Weights(), Caches.of(len(prompts))
    tokens = [torch.randn(length + steps, HIDDEN).bfloat16() for length in prompts]
    wanted = [plain_layer(w, x) for x in tokens]
    errors = []
    for counts in itertools.chain([prompts], [[1] * len(prompts)] * steps):
        parts = [slice(at, at + n) for at, n in zip(caches.lengths.tolist(), counts, strict=True)]
        x, expected = (
            torch.cat([own[part] for own, part in zip(each, parts, strict=True)])
            for each in (tokens, wanted)
        )
        out = layer(w, caches, x, torch.tensor(counts))
        errors.append((out - expected).norm(dim=1) / expected.norm(dim=1))
    for name, own in (("prefill", errors[0]), ("decode", torch.cat(errors[1:]))):
        print(
            f"{name}: the median token is off by {own.median():.2%}, the worst by {own.max():.2%}"
        )
        # BF16's rounding is 0.17%. A few tokens have a value that lies at a tie of FP8.
        assert own.median() < 0.003
        assert own.max() < 0.03


if __name__ == "__main__":
    main()
