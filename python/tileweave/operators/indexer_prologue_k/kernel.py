import tileweave.lang as tl
from tileweave.operators.helpers.blocks import quantize_up
from tileweave.operators.helpers.rotary import inverse_rms, rotate_tail


@tl.kernel("t h, d h, d, t dr, t dr -> t d//2: u8, t d//32: u8", cpu={"bm": 132})
def indexer_prologue_k(
    latent: tl.Tensor,
    w_k: tl.Tensor,
    gamma: tl.Tensor,
    cos: tl.Tensor,
    sin: tl.Tensor,
    codes: tl.Tensor,
    scales: tl.Tensor,
    eps: float,
    *,
    d: int,
    dr: int,
    bm: int = 16,
) -> None:
    for i in tl.blocks(range(0, latent.shape[0], bm)):
        x = (latent[i : i + bm] @ w_k.T).astype(tl.bf16)
        keys = tl.scratch(x.shape, tl.bf16)
        keys[...] = x * inverse_rms(x, eps) * gamma
        rotate_tail(keys, cos[i : i + bm], sin[i : i + bm])
        own, exponents = quantize_up(keys, tl.e2m1x2, 6 * 2.0**-126, ties_to_zero=True)
        codes[i : i + bm], scales[i : i + bm] = own.view(tl.u8), exponents
