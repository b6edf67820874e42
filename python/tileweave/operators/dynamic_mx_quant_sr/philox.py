import tileweave.lang as tl

_LOW = 0xFFFF
#: After so many counters, the second word starts again and the upper two go on.
_PERIOD = 16384


@tl.kernel(" -> count 8: i32!", cpu={"size": 256})
def random_bits(bits: tl.Tensor, seed: int, offset: int, *, size: int = 128) -> None:
    """Each row gets 16 fields of 16 bits, from one counter of Philox4x32-10."""
    assert _PERIOD % size == 0, "a tile's counters must share their upper words"
    for n in tl.blocks(range(0, bits.shape[0], size)):
        out, upper, columns = bits[n : n + size], offset + n // _PERIOD, []
        counters = tl.arange(len(out)) + n % _PERIOD
        for word in tl.philox(seed, (0, counters, upper, upper // (1 << 32))):
            turned = word << 8 | (word >> 24 & 0xFF)
            columns += [word >> 16 & _LOW | turned << 16, word & _LOW | turned & ~_LOW]
        fields = tl.scratch((8, len(out)), tl.i32)
        for index, column in enumerate(columns):
            fields[index] = column
        out[...] = fields.T
