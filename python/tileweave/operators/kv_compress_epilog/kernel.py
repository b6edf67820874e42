import tileweave.lang as tl
from tileweave.operators.helpers.blocks import exponent_up, magnitude_bits, power_of_two

#: The channels that stay in BF16, and those that share a scale.
TAIL = GROUP = 64


@tl.kernel("t d: bf16, t -> pages ps width: u8!")
def kv_compress_epilog(
    x: tl.Tensor,
    slot_mapping: tl.Tensor,
    cache: tl.Tensor,
    *,
    d: int,
    mode: int,
    round_scale: bool,
    rows: int = 32,
) -> None:
    (pages, ps, _), groups = cache.shape, (d - TAIL) // GROUP
    payload = 2 * TAIL + groups * GROUP
    for t in range(x.shape[0]):
        slot = slot_mapping[t]
        assert -1 <= slot < pages * ps, "a slot lies outside the cache"
        # One block has all tokens of a slot, so that the last of them wins.
        if slot >= 0 and (slot ^ slot // 64) % tl.block_count() == tl.block_index():
            row = cache[slot // ps, slot % ps]
            row[: 2 * TAIL].view(tl.bf16)[...] = x[t, d - TAIL : d]
            codes = row[2 * TAIL : payload].reshape(groups, GROUP).view(tl.e4m3)
            scales = row[payload:][: groups * (2 - mode)]
            for g in range(0, groups, rows):
                values = x[t, : d - TAIL].reshape(groups, GROUP)[g : g + rows]
                scale = tl.maximum(magnitude_bits(values).max(axis=1).view(tl.f32), 1e-4) / 448
                exponent = exponent_up(scale)
                scale = power_of_two(exponent) if round_scale else scale
                codes[g : g + rows] = values / scale
                (scales if mode else scales.view(tl.bf16))[g : g + rows] = (
                    exponent if mode else scale
                )
            for i in range(payload + scales.shape[0], row.shape[0], 256):
                row[i : i + 256] = 0
