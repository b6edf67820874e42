import tileweave.lang as tl
from tileweave.operators.helpers.blocks import exponent_up, power_of_two

BLOCK = 32
#: The bits of the fraction, the least and the greatest exponent, and the largest value.
_FORMATS = {tl.e4m3: (3, -6, 8, 448.0), tl.e5m2: (2, -14, 15, 57344.0)}


def quantize(
    x: tl.Tensor, noise: tl.Tensor, y: tl.Tensor, scales: tl.Tensor, rounds_up: bool, bound: float
) -> None:
    """Each row is a block."""
    fraction, least, greatest, largest = _FORMATS[y.dtype]
    bits = x.astype(tl.f32).view(tl.i32)
    top = (bits & 0x7FFFFFFF).max(axis=1)
    if rounds_up:
        ratio = tl.maximum(top.view(tl.f32), bound) * (1 / largest)
        exponent = tl.where(
            (top == 0) | (ratio <= 2.0**-127), 0, tl.minimum(exponent_up(ratio), 253)
        )
        factor = power_of_two(254 - exponent)
    else:
        exponent = tl.maximum((top >> 23) - greatest, 0)
        factor = tl.where(exponent == 0, 0, power_of_two(254 - exponent))
    is_finite = top < 0x7F800000
    scales[...] = tl.where(is_finite, exponent, 0xFF)
    magnitude = tl.minimum(abs(x) * factor, largest)
    # With the fraction's last place at bit 16, the bits of a normal value are its code.
    normal = (magnitude.view(tl.i32) >> 7 - fraction) - (126 + least << fraction + 16)
    fixed = tl.where(
        magnitude < 2.0**least, (magnitude * 2.0 ** (16 + fraction - least)).astype(tl.i32), normal
    )
    code = (fixed + (noise & 0xFFFF) >> 16) + (bits >> 24 & 0x80)
    y.view(tl.u8)[...] = tl.where(is_finite, code, 0x7F)


@tl.kernel("m k, fields: i32 -> m k, m (k+63)//64*2: u8", cpu={"size": 256})
def dynamic_mx_quant_sr(
    x: tl.Tensor,
    random: tl.Tensor,
    y: tl.Tensor,
    scales: tl.Tensor,
    bound: float,
    *,
    rounds_up: bool,
    size: int = 32,
) -> None:
    m, k = x.shape
    whole = k // BLOCK
    for i, j in tl.blocks(range(m), range(0, whole, size)):
        rows = x[i], random.view(tl.i16)[i * k :], y[i]
        blocks = [row[: whole * BLOCK].reshape(whole, BLOCK)[j : j + size] for row in rows]
        quantize(blocks[0], blocks[1], blocks[2], scales[i, :whole][j : j + size], rounds_up, bound)
    for i in tl.blocks(range(m if k % (2 * BLOCK) else 0)):
        for spare in range(tl.cdiv(k, BLOCK), scales.shape[1]):
            scales[i, spare : spare + 1] = 0
        if k % BLOCK:
            rows = x[i], random.view(tl.i16)[i * k : i * k + k], y[i]
            blocks = [row[whole * BLOCK :][:BLOCK] for row in rows]
            quantize(
                blocks[0], blocks[1], blocks[2], scales[i, whole : whole + 1], rounds_up, bound
            )
