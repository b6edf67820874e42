"""Writes the keys of a lightning indexer to its paged cache."""

from __future__ import annotations

from tileweave.operators._arrays import (
    Array,
    Updated,
    check_axes,
    check_floats,
    count_cores,
    expect,
    indices,
    shaped,
    type_among,
)
from tileweave.operators._mx import FP4
from tileweave.operators._orders import in_rows
from tileweave.operators._projections import check_tables, check_width
from tileweave.operators._public import public
from tileweave.operators.helpers.sequences import write_slots
from tileweave.operators.indexer_prologue_k import kernel


@public
def indexer_prologue_k(
    latent: Array,
    w_k: Array,
    gamma: Array,
    cos: Array,
    sin: Array,
    cache_index: Array,
    cache: Updated,
    cache_scales: Updated | None = None,
    *,
    eps: float = 1e-6,
) -> None:
    """Slot cache_index[t] gets rope(rms(latent @ w_kᵀ, gamma)) in MXFP4, for w_k [D, H].

    Each step rounds to BF16, and the last takes ties towards zero. Slot -1 skips its token, and of
    two for one slot the last wins. The caches are uint8, in one of two forms:

    - [pages, size, 1, D / 2], and optionally cache_scales [pages, size, 1, D / 32];
    - [pages, size / G, 1, G · (D / 2 + D / 32)], with G slots' codes and then their scales.
    """
    w_k = in_rows(w_k, "w_k")
    check_axes(2, latent=latent, w_k=w_k)
    check_floats(latent=latent, w_k=w_k)
    tokens, d = latent.shape[0], w_k.shape[0]
    check_width("w_k", w_k, d, 32)
    check_tables(cos, sin, tokens, d)
    slots = indices(cache_index, "cache_index", tokens)
    width = shaped(cache, "cache", None, None, 1, None).shape[3]
    type_among(cache.dtype, "the type of cache", FP4[:1])
    group = width // (d // 2 + d // 32)
    is_joined = cache_scales is None and group > 0 and width % (d // 2 + d // 32) == 0
    rule = f"have rows of {d // 2} bytes or, without cache_scales, a multiple of {d // 2 + d // 32}"
    expect(is_joined or width == d // 2, "cache", cache, rule)
    if cache_scales is not None:
        shaped(cache_scales, "cache_scales", *cache.shape[:3], d // 32)
        type_among(cache_scales.dtype, "the type of cache_scales", FP4[:1])
    codes, scales = kernel.indexer_prologue_k(latent, w_k, gamma, cos, sin, eps=eps)
    group, blocks = group if is_joined else 1, count_cores()
    write_slots(codes, slots, cache[:, :, 0], 0, group, blocks=blocks)
    if is_joined:
        write_slots(scales, slots, cache[:, :, 0], group * d // 2, group, blocks=blocks)
    elif cache_scales is not None:
        write_slots(scales, slots, cache_scales[:, :, 0], blocks=blocks)
