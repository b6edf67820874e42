"""Quantizes tokens into the slots of a paged cache."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Updated, check_axes, count_cores, expect, integers
from tileweave.operators._public import public
from tileweave.operators.kv_compress_epilog import kernel


@public
def kv_compress_epilog(
    cache: Updated, x: Array, slot_mapping: Array, *, quant_mode: int = 0, round_scale: bool = True
) -> None:
    """Writes BF16 x [T, d] to the uint8 cache [pages, size, 1, width]. Slot -1 skips its token.

    A slot gets the last 64 channels as they are, the others as E4M3, a scale for each 64 of those,
    and zeros. Scales are BF16 in mode 0 and E8M0 in mode 1. `round_scale` divides by the power of
    two above max(amax, 1e-4) / 448, which mode 1 needs. A group with an infinity or a NaN gets a
    scale that is not finite.
    """
    check_axes(2, x=x)
    check_axes(4, cache=cache)
    d = x.shape[1]
    expect(quant_mode in (0, 1), "quant_mode", quant_mode, "be 0 or 1")
    expect(
        round_scale or quant_mode == 0,
        "round_scale",
        round_scale,
        "be True with quant_mode=1, whose E8M0 scales can only be powers of two",
    )
    expect(
        d > kernel.TAIL and d % kernel.GROUP == 0,
        "x",
        x,
        "have a multiple of 64 channels, and at least 128",
    )
    needed = d + kernel.TAIL + (d // kernel.GROUP - 1) * (2 - quant_mode)
    expect(
        cache.shape[2] == 1 and cache.shape[3] >= needed and cache.shape[3] % 2 == 0,
        "cache",
        cache,
        f"be [pages, size, 1, an even width of at least {needed + needed % 2}]",
    )
    kernel.kv_compress_epilog(
        x,
        integers(slot_mapping, "slot_mapping"),
        cache[:, :, 0],
        mode=int(quant_mode),
        round_scale=bool(round_scale),
        blocks=2 * count_cores(),
    )
